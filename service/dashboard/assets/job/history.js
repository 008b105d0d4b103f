/** A job's epochs, as columns that a chart can take. */

export class History {
  /** 1, 2, 3, … up to the furthest epoch. */
  epochs = [];
  /** By metric, a value for each of `epochs`. */
  metrics = new Map();
  learningRates = [];
  speeds = [];
  #latest = 0;

  /** After a recovery an epoch may come again, and replaces the earlier one. */
  add({ epoch, metrics, learning_rate, examples_per_second }) {
    while (this.epochs.length < epoch) this.epochs.push(this.epochs.length + 1);
    for (const [name, value] of Object.entries(metrics)) {
      if (!this.metrics.has(name)) this.metrics.set(name, []);
      this.metrics.get(name)[epoch - 1] = value;
    }
    this.learningRates[epoch - 1] = learning_rate;
    this.speeds[epoch - 1] = examples_per_second;
    this.#latest = epoch;
  }

  /** For a job that has succeeded: a lost attempt may have gone further than the last one. */
  dropAbandoned() {
    for (const column of [this.epochs, this.learningRates, this.speeds, ...this.metrics.values()]) {
      column.splice(this.#latest);
    }
  }

  /** The metrics' names, with `loss` standing for `val_loss` too. */
  names() {
    return [...new Set([...this.metrics.keys()].map((name) => name.replace(/^val_/, "")))];
  }
}
