/** One visit to one page: its view, and the work that ends when the user leaves. */

import { Problem, get } from "./api.js";

const RETRY_SECONDS = 2;

export class Screen {
  title = "";
  /** Gives the page's content, once it has any. */
  view = null;
  /** What stopped the page for good, such as a 404. */
  failure = null;
  /** What is being tried again, such as a service that is down. */
  trouble = null;
  /** Why the user's last action was refused. */
  refusal = null;
  /** Whether an action is under way. */
  busy = false;
  #leaving = new AbortController();

  constructor(query, redraw) {
    this.query = query;
    this.redraw = redraw;
    this.signal = this.#leaving.signal;
  }

  leave() {
    this.#leaving.abort();
  }

  show(title, view) {
    Object.assign(this, { title, view });
    this.redraw();
  }

  /** Opens another page, unless the user has already done so. */
  go(address) {
    if (!this.signal.aborted) location.hash = address;
  }

  get(url) {
    return get(url, this.signal);
  }

  /**
   * Calls `load` now, and then every so many seconds while the tab is visible, until it returns
   * true. Calls never overlap. Returns a function that brings the next call forward.
   */
  poll(load, seconds = RETRY_SECONDS) {
    let hurried, wake;
    const loop = async () => {
      while (!this.signal.aborted && !this.failure) {
        hurried = false;
        if (await this.#attempt(load)) return;
        if (!hurried) await new Promise((resolve) => setTimeout((wake = resolve), seconds * 1000));
        while (document.hidden) await this.#visibilityChange();
      }
    };
    loop();
    return () => {
      hurried = true;
      wake?.();
    };
  }

  /** Does what the user asked for, one thing at a time, and tells them if it is refused. */
  async act(action) {
    if (this.busy) return;
    Object.assign(this, { busy: true, refusal: null });
    this.redraw();
    try {
      await action();
    } catch (error) {
      if (error.name === "AbortError") return;
      if (!(error instanceof Problem)) throw error;
      this.refusal = error;
    } finally {
      this.busy = false;
      this.redraw();
    }
  }

  async #attempt(load) {
    try {
      const finished = await load();
      this.trouble = null;
      return finished;
    } catch (error) {
      if (this.signal.aborted) return true;
      // Anything else, such as a body that was cut short, is logged and tried again.
      if (!(error instanceof Problem)) console.error(error);
      this[error.passing === false ? "failure" : "trouble"] = error;
      return false;
    } finally {
      this.redraw();
    }
  }

  #visibilityChange() {
    const options = { once: true, signal: this.signal };
    return new Promise((resolve) =>
      document.addEventListener("visibilitychange", resolve, options),
    );
  }
}
