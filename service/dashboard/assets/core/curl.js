/** curl commands for a POSIX shell. Whatever a user wrote stays one argument. */

/** Characters that a terminal would act on, or that would reorder what the reader sees. */
const UNPRINTABLE = /[\u007f-\u009f\u2028-\u202e\u2066-\u2069]/g;

export function quote(word) {
  return /^[\w@%+:,./-][\w@%+:,./=-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** The option that sends `body` as JSON. */
export function jsonOption(body) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const spaced = JSON.stringify(body, null, 1).replace(/\n */g, " ");
  return `-d ${quote(spaced.replace(UNPRINTABLE, escape))}`;
}

/** `options` are quoted already. `url` is relative to the service. */
export function curl(url, options, { token }) {
  const address = new URL(".", location.href).href + url;
  const authorization = token ? ['-H "Authorization: Bearer $FITD_TOKEN"'] : [];
  return [`curl -s ${quote(address)}`, ...authorization, ...options].join(" \\\n  ");
}
