/** Light or dark: as the system is, until the user chooses. */

const KEY = "fitd-theme";
const root = document.documentElement;

try {
  root.dataset.theme = localStorage.getItem(KEY) ?? "";
} catch {
  // Storage is blocked, so the system decides.
}

export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = next === system ? "" : next;
  localStorage.setItem(KEY, root.dataset.theme);
}
