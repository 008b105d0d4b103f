/** The dashboard's start: which page an address shows, and what stands in while it cannot. */

import { h, oncePerFrame, render } from "./core/dom.js";
import { Screen } from "./core/screen.js";
import { readSession, session, signOut } from "./core/session.js";
import { comparePage } from "./pages/compare.js";
import { datasetPage } from "./pages/dataset.js";
import { datasetsPage } from "./pages/datasets.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { newJobPage } from "./pages/new-job.js";
import { signInPage } from "./pages/sign-in.js";
import { sweepPage } from "./pages/sweep.js";
import { sweepsPage } from "./pages/sweeps.js";
import { button, empty, notice } from "./parts/basics.js";
import { frame } from "./parts/frame.js";

const ROUTES = [
  [/^\/?(?:jobs)?$/, "Jobs", jobsPage],
  [/^\/jobs\/(\w+)$/, "Jobs", jobPage],
  [/^\/compare$/, "Jobs", comparePage],
  [/^\/new$/, "Jobs", newJobPage],
  [/^\/sweeps$/, "Sweeps", sweepsPage],
  [/^\/sweeps\/(\w+)$/, "Sweeps", sweepPage],
  [/^\/datasets$/, "Datasets", datasetsPage],
  [/^\/datasets\/(\w+)$/, "Datasets", datasetPage],
  [/.*/, null, (screen) => screen.show("Not found", () => deadEnd("There is no such page."))],
];

const redraw = oncePerFrame(draw);
let screen, section, shownPath, arriving;

function open() {
  const [, path, search] = location.hash.match(/^#?([^?]*)(.*)/s);
  const [pattern, itsSection, page] = ROUTES.find(([each]) => each.test(path));
  // Where only the query changes, the old view stays up until the new one is ready.
  const kept = path === shownPath && session.role && { title: screen.title, view: screen.view };
  arriving = screen && !kept;
  screen?.leave();
  const next = Object.assign(new Screen(new URLSearchParams(search), redraw), kept);
  [screen, section, shownPath] = [next, itsSection, session.role && path];
  next.poll(async () => {
    if (!session.role) await readSession();
    if (next.signal.aborted) return true;
    if (session.role) page(next, ...path.match(pattern).slice(1));
    else signInPage(next, open);
    return true;
  });
}

function draw() {
  if (session.role && [screen.failure, screen.refusal].some((error) => error?.status === 401)) {
    session.role = null;
    return open();
  }
  document.title = screen.title ? `${screen.title} · fitd` : "fitd";
  render(document.getElementById("app"), frame({ section, account: account() }, content()));
  if (arriving && screen.view) {
    arriving = false;
    scrollTo(0, 0);
    document.querySelector("main").focus({ preventScroll: true });
    document.querySelector("[autofocus]")?.focus();
  }
}

function content() {
  const { failure, trouble, refusal, view } = screen;
  if (failure) return deadEnd(failure.message);
  const dismiss = () => {
    screen.refusal = null;
    redraw();
  };
  return [
    view ? h("div.stack", { key: shownPath }, view()) : h("p.loading", "Loading…"),
    h(
      "div.toasts",
      trouble && notice("warning", `${trouble.message} Trying again…`),
      refusal && notice("error", refusal.message, button("Dismiss", dismiss)),
    ),
  ];
}

function account() {
  if (!session.locked || !session.role) return null;
  const leave = () => screen.act(() => signOut().then(open));
  return [
    h("span.account", h("b", session.owner), " ", session.role),
    button("Sign out", leave, "quiet"),
  ];
}

function deadEnd(message) {
  return empty("Nothing to show", message, h("a.button", { href: "#/" }, "Back to the jobs"));
}

addEventListener("hashchange", open);
open();
