/** Reading the CSV that fitd writes. */

/** Rows of cells. A last row that has no line end was cut short, and is left out. */
export function parseCsv(text) {
  const cell = /(?:"((?:[^"]|"")*)"|([^",\r\n]*))(,|\r?\n)/y;
  const rows = [];
  let row = [];
  for (let found; (found = cell.exec(text));) {
    const [, quoted, plain, end] = found;
    row.push(plain ?? quoted.replaceAll('""', '"'));
    if (end !== ",") {
      rows.push(row);
      row = [];
    }
  }
  return rows;
}
