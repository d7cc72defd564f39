// Shows the page that the address names.

import { key } from "./api.js";
import { caller } from "./caller.js";
import { empty, fill, h } from "./dom.js";
import { batchesPage, batchPage } from "./pages/batches.js";
import { fleetPage } from "./pages/fleet.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { signInPage } from "./pages/sign-in.js";
import { submitPage } from "./pages/submit.js";
import { tenantsPage } from "./pages/tenants.js";
import { workflowPage, workflowsPage } from "./pages/workflows.js";

const main = document.querySelector("main");
const [who, signOut, themeButton] = ["who", "sign-out", "theme"].map((id) => document.getElementById(id));
let leaving = new AbortController();
// The list of jobs as it was last seen, with its filters.
let listAddress = "#/jobs";

/** A page is a function of a signal, which is aborted when the user leaves. */
function show(page, focus = true) {
  leaving.abort();
  leaving = new AbortController();
  fill(main, page(leaving.signal));
  signOut.hidden = !key.get();
  document.title = `${main.querySelector("h1").textContent} · Stoker`;
  if (focus) (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
  scrollTo(0, 0);
}

function route(event) {
  const left = event?.oldURL && new URL(event.oldURL).hash;
  if (/^#\/jobs(\?|$)/.test(left)) listAddress = left;
  const [path, search] = location.hash.slice(2).split("?");
  const query = new URLSearchParams(search);
  const [section, name] = (path || "jobs").split("/");
  for (const link of document.querySelectorAll("nav[aria-label=Pages] a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }
  const pages = {
    jobs: (signal) => (name ? jobPage(signal, name, listAddress) : jobsPage(signal, query)),
    new: (signal) => submitPage(signal, name, query.get("from")),
    batches: (signal) => (name ? batchPage(signal, name) : batchesPage(signal, query)),
    workflows: (signal) => (name ? workflowPage(signal, name) : workflowsPage(signal, query)),
    fleet: (signal) => fleetPage(signal, query),
    tenants: (signal) => tenantsPage(signal, query),
  };
  const missing = () => [h("h1", {}, "Not found"), empty("There is no such page.")];
  show(Object.hasOwn(pages, section) ? pages[section] : missing, Boolean(event));
  // The page reports any failure.
  caller().then(showCaller, () => {});
}

function showCaller(known) {
  const name = known && key.get() ? `${known.tenant}${known.role === "admin" ? " (admin)" : ""}` : "";
  Object.assign(who, { textContent: name, title: name && `Signed in as ${name}` });
  document.querySelector('nav a[href="#/tenants"]').hidden = known?.role !== "admin";
}

function forgetKey() {
  key.set(null);
  showCaller(null);
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  themeButton.textContent = theme === "dark" ? "Light" : "Dark";
  themeButton.ariaLabel = `Switch to ${themeButton.textContent.toLowerCase()}`;
}

themeButton.onclick = () => {
  localStorage.setItem("stoker-theme", themeButton.textContent.toLowerCase());
  setTheme(localStorage.getItem("stoker-theme"));
};
signOut.onclick = (event) => {
  forgetKey();
  route(event);
};
addEventListener("refused", ({ detail: reason }) => {
  forgetKey();
  if (!main.querySelector(".sign-in")) show(() => signInPage(reason, route));
});
addEventListener("hashchange", route);

setTheme(
  localStorage.getItem("stoker-theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"),
);
route();
