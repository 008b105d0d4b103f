/** Axes: where a value goes, and which values get a tick. */

import { number } from "../core/format.js";

const [MINUTE, HOUR, DAY] = [60e3, 3600e3, 86_400e3];
const TIME_STEPS = [
  1e3,
  15e3,
  MINUTE,
  15 * MINUTE,
  HOUR,
  3 * HOUR,
  12 * HOUR,
  DAY,
  2 * DAY,
  7 * DAY,
];
const MONTH_STEPS = [1, 2, 3, 6, 12, 24, 60, 120, 600, 1200];
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 6 });
const EXACT = new Intl.NumberFormat("en", { maximumSignificantDigits: 10 });

export function drawable(value, axis) {
  return Number.isFinite(value) && (!axis.log || value > 0);
}

/** The least and the greatest of all the values that the axis can show, or null. */
export function extent(lists, axis) {
  let [low, high] = [Infinity, -Infinity];
  for (const list of lists) {
    for (const value of list) {
      if (!drawable(value, axis)) continue;
      if (value < low) low = value;
      if (value > high) high = value;
    }
  }
  return low <= high ? [low, high] : null;
}

/** `axis` is `{log, time, whole, names}`. With `margin`, a share of the span is added each side. */
export function scale(axis, range, [from, to], { room, margin }) {
  const [warp, unwarp] = axis.log ? [Math.log10, (power) => 10 ** power] : [Number, Number];
  let [low, high] = range.map(warp);
  const flat = high - low <= Math.abs(high) * 1e-9;
  const spare = flat ? (axis.whole ? 1 : Math.abs(high) * 0.1 || 1) : (high - low) * margin;
  [low, high] = [low - spare, high + spare];
  const wanted = Math.max(Math.abs(to - from) / room, 2);
  const ticks = axis.time ? timeTicks : axis.log ? logTicks : evenTicks;
  return {
    place: (value) => from + ((warp(value) - low) / (high - low)) * (to - from),
    ticks: ticks(unwarp(low), unwarp(high), wanted, axis),
  };
}

/** A value in full, for the read-out. Times are as the data wrote them, in no zone. */
export function spell(value, axis) {
  if (axis.names) return axis.names[value];
  return axis.time ? stamp(value).replace(/( 00:00)?:00$/, "") : number(value);
}

function evenTicks(low, high, wanted, axis) {
  const rough = (high - low) / wanted;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const round = [1, 2, 5, 10].find((each) => each * unit * 1.3 >= rough) * unit;
  const values = multiples(low, high, axis.whole ? Math.max(round, 1) : round);
  return values.map((value) => [value, axis.names ? axis.names[value] : label(value, round)]);
}

function logTicks(low, high, wanted, axis) {
  const [first, last] = [Math.log10(low), Math.log10(high)];
  if (last - first < 1) return evenTicks(low, high, wanted, axis);
  const leads = (last - first) * 3 <= wanted * 1.5 ? [1, 2, 5] : last - first < 2.5 ? [1, 3] : [1];
  const stride = leads.length > 1 ? 1 : Math.ceil((last - first) / wanted / 1.3);
  return multiples(Math.floor(first), last, stride)
    .flatMap((power) => leads.map((lead) => Number(`${lead}e${power}`)))
    .filter((value) => low <= value && value <= high)
    .map((value) => [value, label(value, value)]);
}

function timeTicks(low, high, wanted) {
  const rough = ((high - low) / wanted) * 1.2;
  const step = TIME_STEPS.find((each) => each >= rough);
  if (step) {
    const part = step >= DAY ? [0, 10] : step >= MINUTE ? [5, 16] : [11];
    return multiples(low, high, step).map((time) => [time, stamp(time).slice(...part)]);
  }
  const months = MONTH_STEPS.find((each) => each * 31 * DAY >= rough) ?? 12_000;
  const monthOf = (time) => new Date(time).getUTCFullYear() * 12 + new Date(time).getUTCMonth();
  return multiples(monthOf(low - 1) + 1, monthOf(high), months)
    .map((month) => new Date(0).setUTCFullYear(0, month))
    .map((time) => [time, stamp(time).slice(0, months < 12 ? 7 : 4)]);
}

function multiples(low, high, step) {
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return Array.from({ length }, (_, index) => (first + index) * step);
}

function label(value, step) {
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e15)) return Number(value.toPrecision(6)).toExponential();
  return (step >= 1000 ? COMPACT : EXACT).format(value);
}

function stamp(time) {
  return new Date(time).toISOString().slice(0, 19).replace("T", " ");
}
