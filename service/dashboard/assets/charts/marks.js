/** Series as SVG paths. However long a series is, its path is about as long as the chart is wide. */

import { drawable } from "./scales.js";

/**
 * Each column of pixels keeps its first, lowest, highest and last point, so no spike is lost.
 * A value that cannot be drawn leaves a gap.
 */
export function linePath({ xs, ys }, x, y, axis) {
  const pieces = [];
  let column = null;
  let joined = false;
  function flush() {
    if (!column) return;
    const { at, first, low, high, last } = column;
    const [start, ...heights] = [first, low, high, last].map((each) => y.place(each).toFixed(1));
    const span = low < high ? heights.map((height) => `V${height}`).join("") : "h0";
    pieces.push(`${joined ? "L" : "M"}${at.toFixed(1)} ${start}${span}`);
    [column, joined] = [null, true];
  }
  for (let index = 0; index < ys.length; index++) {
    const value = ys[index];
    if (!drawable(value, axis)) {
      flush();
      joined = false;
      continue;
    }
    const at = x.place(xs[index]);
    if (column && at - column.at >= 1) flush();
    column ??= { at, first: value, low: value, high: value };
    column.low = Math.min(column.low, value);
    column.high = Math.max(column.high, value);
    column.last = value;
  }
  flush();
  return pieces.join("");
}

/** Strokes of no length, which round caps make into dots. One for each pixel that has any. */
export function dotsPath({ xs, ys }, x, y, axis) {
  const dots = new Set();
  ys.forEach((value, index) => {
    if (!drawable(value, axis)) return;
    dots.add(`M${Math.round(x.place(xs[index]))} ${Math.round(y.place(value))}h0`);
  });
  return [...dots].join("");
}
