/** A chart of lines or dots, with axes, a legend that hides series, a read-out and a log scale. */

import { h, oncePerFrame, render } from "../core/dom.js";
import { number } from "../core/format.js";
import { dotsPath, linePath } from "./marks.js";
import { cursorMoved, cursorNear, pointsAt } from "./readout.js";
import { drawable, extent, scale, spell } from "./scales.js";

const HEIGHT = 232;
const EDGE = { top: 14, right: 14, bottom: 40 };
const CHARACTER_WIDTH = 7;
const COLOURS = 8;
const KEY_STEPS = { ArrowLeft: -1, ArrowRight: 1, PageUp: -25, PageDown: 25, Home: -1e9, End: 1e9 };

/**
 * `plot` has
 *   title    and `x`, an axis: `{name, log, time, whole, names}`
 *   series   each `{name, xs, ys, colour, dots, dashed}`; a line's `xs` ascend
 *   marker   `{x, name}`, an upright line, if any
 */
export function chart(plot) {
  return h("fitd-chart", { key: plot.title, plot });
}

/** The prop that gives an element the colour of that number. */
export function colour(index) {
  return { "--colour": `var(--series-${index % COLOURS})` };
}

class Chart extends HTMLElement {
  #plot;
  #hidden = new Set();
  #yAxis = { log: false };
  #cursor = null;
  #redraw = oncePerFrame(() => this.#draw());
  #resizes = new ResizeObserver(this.#redraw);

  set plot(plot) {
    this.#plot = plot;
    this.#draw();
  }

  connectedCallback() {
    this.#resizes.observe(this);
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
  }

  #draw() {
    if (!this.isConnected) return;
    const { title, series } = this.#plot;
    const shown = series.filter(({ name }) => !this.#hidden.has(name));
    const layout = this.#layout(shown);
    const points = layout && this.#cursor ? pointsAt(shown, this.#cursor) : [];
    const toggleLog = () => {
      this.#yAxis.log = !this.#yAxis.log;
      this.#redraw();
    };
    const log = { "aria-pressed": this.#yAxis.log, "aria-label": `Log scale for ${title}` };
    render(
      this,
      h("header", h("h3", title), h("button.chip", { ...log, onclick: toggleLog }, "log")),
      h(
        "div.canvas",
        { "--height": `${HEIGHT}px` },
        layout ? this.#picture(shown, layout, points) : h("p.muted", "Nothing to draw."),
        h("div", { "aria-live": "polite" }, points.length > 0 && this.#readout(points, layout)),
      ),
      series.length > 1 &&
        h(
          "div.legend",
          series.map((each) => this.#legendEntry(each)),
        ),
    );
  }

  #layout(shown) {
    const xRange = extent(
      shown.map((each) => each.xs),
      this.#plot.x,
    );
    const yRange = extent(
      shown.map((each) => each.ys),
      this.#yAxis,
    );
    if (!xRange || !yRange) return null;
    const [bottom, right] = [HEIGHT - EDGE.bottom, this.clientWidth - EDGE.right];
    const y = scale(this.#yAxis, yRange, [bottom, EDGE.top], { room: 40, margin: 0.06 });
    const left = 12 + CHARACTER_WIDTH * Math.max(3, ...y.ticks.map(([, text]) => text.length));
    const margin = this.#plot.x.names ? 0.2 : shown.some((each) => each.dots) ? 0.04 : 0;
    const x = scale(this.#plot.x, xRange, [left, right], { room: 80, margin });
    return { x, y, left, right, bottom };
  }

  #picture(shown, layout, points) {
    const { x, y, bottom } = layout;
    const { title, marker } = this.#plot;
    const point = (cursor) => {
      this.#cursor = cursor;
      this.#redraw();
    };
    const props = {
      height: HEIGHT,
      tabindex: 0,
      role: "img",
      "aria-label": `${title}, by ${this.#plot.x.name}. The arrow keys read its values.`,
      onpointermove: ({ offsetX, offsetY }) =>
        point(cursorNear(shown, [offsetX, offsetY], x, y, this.#yAxis)),
      onpointerleave: () => point(null),
      onblur: () => point(null),
      onkeydown: (event) => {
        if (!(event.key in KEY_STEPS)) return;
        event.preventDefault();
        point(cursorMoved(shown, this.#cursor, KEY_STEPS[event.key]));
      },
    };
    const upright = (kind, at) => h(`path.${kind}`, { d: `M${x.place(at)} ${EDGE.top}V${bottom}` });
    const dot = ({ series, x: at, y: value }) =>
      drawable(value, this.#yAxis) &&
      h("circle", { cx: x.place(at), cy: y.place(value), r: 4, ...colour(series.colour) });
    return h(
      "svg",
      props,
      this.#axes(layout),
      marker && [
        upright("marker", marker.x),
        h("text", { x: x.place(marker.x), y: EDGE.top - 4 }, marker.name),
      ],
      shown.map((each) => this.#mark(each, layout)),
      points.length > 0 && [upright("cursor", points[0].x), points.map(dot)],
    );
  }

  #axes({ x, y, left, right, bottom }) {
    const fits = ([at, text = ""]) =>
      x.place(at) + (text.length * CHARACTER_WIDTH) / 2 <= right + EDGE.right;
    return [
      y.ticks.map(([at, text]) => [
        h("path.grid", { d: `M${left} ${Math.round(y.place(at)) + 0.5}H${right}` }),
        h("text.end", { x: left - 8, y: y.place(at) + 4 }, text),
      ]),
      h("path.axis", { d: `M${left} ${bottom + 0.5}H${right}` }),
      x.ticks.filter(fits).map(([at, text]) => h("text", { x: x.place(at), y: bottom + 17 }, text)),
      h("text", { x: (left + right) / 2, y: HEIGHT - 5 }, this.#plot.x.name),
    ];
  }

  #mark(series, { x, y }) {
    const { dots, dashed, xs } = series;
    const kind = dots || xs.length === 1 ? (xs.length > 200 ? "dots.many" : "dots") : "line";
    return h(`path.${kind}${dashed ? ".dashed" : ""}`, {
      d: (dots ? dotsPath : linePath)(series, x, y, this.#yAxis),
      "data-series": series.name,
      ...colour(series.colour),
    });
  }

  #readout(points, { x }) {
    const at = x.place(points[0].x);
    const line = ({ series, y }) =>
      h("div", h("i.swatch", colour(series.colour)), h("span", series.name), h("b", number(y)));
    return h(
      at > this.clientWidth / 2 ? "div.readout.before" : "div.readout",
      { "--at": `${at}px` },
      h("p.muted", `${this.#plot.x.name} ${spell(points[0].x, this.#plot.x)}`),
      points.map(line),
    );
  }

  #legendEntry({ name, colour: index }) {
    const toggle = () => {
      if (!this.#hidden.delete(name)) this.#hidden.add(name);
      this.#redraw();
    };
    const props = { "aria-pressed": !this.#hidden.has(name), onclick: toggle };
    return h("button", props, h("i.swatch", colour(index)), h("span", name));
  }
}

customElements.define("fitd-chart", Chart);
