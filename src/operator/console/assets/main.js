// Signing in, choosing the page, and keeping it up to date.

import { events, request, signIn, signOut, signedIn } from "./api.js";
import { button, explain, fill, h, live, problemLine, tick, when } from "./dom.js";
import { activityPage, cardPage, operationsPage, passkeysPage, queuePage, sessionsPage } from "./pages.js";
import { passkeysWork, sign, site } from "./passkey.js";

/** @typedef {import("./pages.js").Pause} Pause */

const REFRESH = 1500;
const PAGES = [
  { href: "/", name: "Queue", page: queuePage },
  { href: "/activity", name: "Activity", page: activityPage },
  { href: "/sessions", name: "Sessions", page: sessionsPage },
  { href: "/operations", name: "Operations", page: operationsPage },
  { href: "/passkeys", name: "Passkeys", page: passkeysPage },
];

let refresh = async () => {};

function show() {
  if (signedIn) showPage();
  else showSignIn();
}

function showSignIn() {
  refresh = async () => {};
  document.title = "Sign in · ifmatch";
  const problem = problemLine();
  const token = h("input", { type: "password", autocomplete: "current-password" });
  const byToken = button("Sign in", passkeysWork ? "" : "primary", problem, () => signIn({ token: token.value }));
  byToken.type = "submit";
  const byPasskey = button("Use a passkey", "primary", problem, async () => signIn({ passkey: await sign("sign-in") }));
  const form = h(
    "form",
    { className: "card form", onsubmit: (event) => event.preventDefault() },
    h("h1", "", brand()),
    h("p", "muted", "Sign in to see what is waiting."),
    h("label", "", "Approver token", token),
    problem,
    h("div", "buttons", byToken, passkeysWork && byPasskey),
    h("p", "muted", "No token? ", h("code", "", "ifmatch approver add NAME"), " prints one."),
  );
  fill(document.body, h("main", "narrow", form));
  token.focus();
}

function showPage() {
  const id = /^\/approvals\/(\w+)$/.exec(location.pathname)?.[1];
  const page = id ? cardPage(id) : (PAGES.find(({ href }) => href === location.pathname)?.page ?? queuePage)();
  const [trouble, problem, waiting, notices] = [problemLine(), problemLine(), h("span", "count"), h("div", "")];
  const links = PAGES.map(({ href, name }) =>
    h("a", { href, ariaCurrent: href === location.pathname ? "page" : null }, name, href === "/" && waiting),
  );
  const pause = button("Pause all", "small", problem, () => request("POST", "/v1/pause", { paused: true }));
  const leave = button("Sign out", "small quiet", problem, signOut);
  const header = h("header", "", brand(), h("nav", "", ...links), h("div", "who", pause, h("b", "", signedIn?.approver), leave));
  const main = h("main", { tabIndex: -1 }, trouble, problem, notices, ...page.nodes);
  fill(document.body, header, main);
  main.focus({ preventScroll: true });

  const showPauses = live(notices, (/** @type {import("./pages.js").Pauses} */ { all, agents }) => {
    pause.hidden = all !== null;
    return [all && notice(null, all, problem), ...Object.entries(agents).map(([agent, it]) => notice(agent, it, problem))];
  });
  const update = async () => {
    try {
      /** @type {import("./pages.js").Queue} */
      const queue = await request("GET", "/console/queue");
      if (!main.isConnected) return;
      const count = queue.cards.length;
      document.title = count ? `(${count}) ifmatch` : "ifmatch";
      fill(waiting, count > 0 && String(count));
      tick(queue.now);
      showPauses(queue.pauses);
      await page.refresh(queue);
      fill(trouble);
    } catch (error) {
      if (trouble.textContent !== explain(error)) fill(trouble, explain(error));
    }
  };
  // One at a time, so that a late answer cannot put back what a newer one replaced.
  let latest = Promise.resolve();
  refresh = () => (latest = latest.then(update));
  void refresh();
}

/**
 * @param {string | null} agent
 * @param {Pause} pause
 * @param {Element} problem
 */
function notice(agent, { by, since, comment }, problem) {
  const what = h("b", "", agent ? `Changes by ${agent} are paused. ` : "All changes are paused. ");
  const resume = button("Resume", "small", problem, () => request("POST", "/v1/pause", { paused: false, agent }));
  return h("div", "notice", h("p", "", what, `By ${by} at `, when(since), comment && `: ${comment}`), resume);
}

function brand() {
  return h("span", "brand", h("img", { src: "/assets/icon.svg", alt: "" }), "ifmatch");
}

/**
 * Follows a link without loading the page again, which would end the sign-in.
 * @param {MouseEvent} event
 */
function follow(event) {
  const link = event.target instanceof Element && event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", link.href);
  show();
  scrollTo(0, 0);
}

async function keepFresh() {
  await refresh();
  setTimeout(keepFresh, REFRESH);
}

// Passkeys do not work at an IP address, so 127.0.0.1 gives way to localhost.
if (site.passkey_origin && site.url === location.origin && site.passkey_origin !== location.origin) {
  location.replace(site.passkey_origin + location.pathname);
} else {
  events.addEventListener("signin", show);
  events.addEventListener("change", () => refresh());
  addEventListener("popstate", show);
  addEventListener("click", follow);
  setInterval(tick, 500);
  setTimeout(keepFresh, REFRESH);
  show();
}
