/** Which points the pointer or the keyboard is at. A cursor is `{x}`, or for dots `{name, index}`. */

import { drawable } from "./scales.js";

export function cursorNear(series, [left, top], x, y, axis) {
  const scattered = series.some((each) => each.dots);
  let [best, least] = [null, Infinity];
  for (const { name, xs, ys, dots } of series) {
    if (scattered && !dots) continue;
    xs.forEach((at, index) => {
      if (dots && !drawable(ys[index], axis)) return;
      const distance = Math.hypot(x.place(at) - left, dots ? y.place(ys[index]) - top : 0);
      if (distance < least) [best, least] = [dots ? { name, index } : { x: at }, distance];
    });
  }
  return best;
}

/** The cursor so many points further along the longest series, or at its end to begin with. */
export function cursorMoved(series, cursor, steps) {
  const dotted = series.filter((each) => each.dots);
  const { name, xs, dots } = (dotted.length ? dotted : series).reduce((longest, each) =>
    each.xs.length > longest.xs.length ? each : longest,
  );
  const from = cursor ? (cursor.index ?? xs.indexOf(cursor.x)) : xs.length;
  const index = Math.max(Math.min(from + steps, xs.length - 1), 0);
  return dots ? { name, index } : { x: xs[index] };
}

/** `{series, x, y}` for each series that has a point at the cursor. */
export function pointsAt(series, cursor) {
  return series.flatMap((each) => {
    const index = each.name === cursor.name ? cursor.index : each.xs.indexOf(cursor.x);
    return index in each.xs ? [{ series: each, x: each.xs[index], y: each.ys[index] }] : [];
  });
}
