// Building pages. Text only ever becomes a text node, and the page's policy forbids any other way.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]> | string} properties A string is the class.
 * @param {...Child} children
 */
export function h(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  return fill(element, ...children);
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {...Child} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
  return parent;
}

/**
 * Gives a function that draws data into `parent` only if it has changed, so that focus and typing survive.
 * @template Data
 * @param {Element} parent
 * @param {(data: Data) => Child[]} draw
 * @returns {(data: Data) => void}
 */
export function live(parent, draw) {
  let drawn = "";
  return (data) => {
    const json = JSON.stringify(data);
    if (json !== drawn) fill(parent, ...draw(data));
    drawn = json;
  };
}

/**
 * A button that rests while it works, and says in `problem` what went wrong.
 * @param {string} label
 * @param {string} className
 * @param {Element} problem
 * @param {() => Promise<unknown>} work
 */
export function button(label, className, problem, work) {
  const element = h("button", { type: "button", className }, label);
  element.onclick = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(problem);
    try {
      await work();
    } catch (error) {
      fill(problem, explain(error));
    }
    element.ariaBusy = null;
  };
  return element;
}

export function problemLine() {
  return h("p", { className: "problem", role: "alert" });
}

/** @param {unknown} error */
export function explain(error) {
  const message = error instanceof Error ? error.message : String(error);
  return message.charAt(0).toUpperCase() + message.slice(1).replace(/\.?$/, ".").replace(/`([^`]*)`/g, "“$1”");
}

/** @param {string} timestamp */
export function when(timestamp) {
  const date = new Date(timestamp);
  const today = date.toDateString() === new Date().toDateString();
  const text = date.toLocaleString([], { dateStyle: today ? undefined : "medium", timeStyle: "medium" });
  return h("time", { dateTime: timestamp }, text);
}

/** How far the server's clock is ahead of this one, in milliseconds. */
let skew = 0;

/** @param {string} timestamp */
export function countdown(timestamp) {
  return h("time", { className: "countdown", dateTime: timestamp }, timeLeft(timestamp));
}

/** @param {string} [serverTime] */
export function tick(serverTime) {
  if (serverTime) skew = Date.parse(serverTime) - Date.now();
  for (const time of document.querySelectorAll("time")) {
    if (time.className === "countdown") time.textContent = timeLeft(time.dateTime);
  }
}

/** @param {string} timestamp */
function timeLeft(timestamp) {
  const seconds = Math.max(0, Math.floor((Date.parse(timestamp) - Date.now() - skew) / 1000));
  const minutes = Math.floor(seconds / 60);
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min left`;
  return `${minutes}:${String(seconds % 60).padStart(2, "0")} left`;
}
