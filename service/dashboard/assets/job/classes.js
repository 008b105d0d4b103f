/** Where a classifier is right and wrong: the confusion matrix, and each class's figures. */

import { h } from "../core/dom.js";
import { number, percent, score } from "../core/format.js";
import { table } from "../parts/table.js";

const MOST_CLASSES_IN_A_MATRIX = 24;
const MOST_MISTAKES = 20;

/** `findings` is one part of report.json. Not every kind of classifier has a matrix. */
export function classFindings({ classes, confusion_matrix: counts }) {
  const labels = classes.map(({ label }) => label);
  const figures = Object.keys(classes[0] ?? {}).filter((name) => name !== "label");
  const columns = [
    ["Class", ({ label }) => label],
    ...figures.map((name) => [
      name,
      (row) => (name === "rows" ? number : score)(row[name]),
      "number",
    ]),
  ];
  const confusion = labels.length > MOST_CLASSES_IN_A_MATRIX ? commonMistakes : matrix;
  return h(
    "div.columns",
    counts && h("div", confusion(labels, counts)),
    h("div.long", table(columns, classes)),
  );
}

function matrix(labels, counts) {
  const name = (scope, label) => h("th", { scope, title: label }, h("span", label));
  const line = (row, truth) => {
    const total = row.reduce((sum, each) => sum + each, 0) || 1;
    const cell = (amount, guess) =>
      h(
        amount ? (guess === truth ? "td.right" : "td.wrong") : "td",
        {
          title: `${percent(amount / total)} of ${labels[truth]} taken for ${labels[guess]}`,
          "--share": amount / total,
        },
        number(amount),
      );
    return h("tr", name("row", labels[truth]), row.map(cell));
  };
  return h(
    "div.scroll",
    h(
      "table.matrix",
      { "--classes": labels.length },
      h("caption.muted", "Confusion matrix: the truth by row, the prediction by column"),
      h(
        "thead",
        h(
          "tr",
          h("td"),
          labels.map((label) => name("col", label)),
        ),
      ),
      h("tbody", counts.map(line)),
    ),
  );
}

function commonMistakes(labels, counts) {
  const mistakes = counts
    .flatMap((row, truth) => row.map((amount, guess) => ({ truth, guess, amount })))
    .filter(({ truth, guess, amount }) => amount && truth !== guess)
    .sort((one, other) => other.amount - one.amount);
  const columns = [
    ["Truth", ({ truth }) => labels[truth]],
    ["Most often taken for", ({ guess }) => labels[guess]],
    ["Rows", ({ amount }) => number(amount), "number"],
  ];
  return mistakes.length
    ? h("div.long", table(columns, mistakes.slice(0, MOST_MISTAKES)))
    : h("p.muted", "No class was taken for another.");
}
