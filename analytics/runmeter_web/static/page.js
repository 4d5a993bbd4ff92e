// Every page works without this. It adds the viewer's time zone, live updates and shortcuts.
"use strict";

const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const day = { day: "numeric", month: "short" };
const STYLES = {
  day: { ...day, year: "numeric" },
  minute: { ...day, ...clock },
  second: { ...day, ...clock, second: "2-digit" },
  clock,
  "clock-second": { ...clock, second: "2-digit" },
  precise: { ...clock, second: "2-digit", fractionalSecondDigits: 3 },
  full: { dateStyle: "full", timeStyle: "long" },
};
const formats = new Map();
const main = document.querySelector("main");

function formatTime(date, style) {
  if (style === "ago") return ago(date);
  const year = STYLES[style].day && Math.abs(Date.now() - date) > 300 * 864e5 ? { year: "numeric" } : {};
  const key = style + year.year;
  if (!formats.has(key)) formats.set(key, new Intl.DateTimeFormat(undefined, { ...STYLES[style], ...year }));
  return formats.get(key).format(date);
}

function ago(date) {
  const seconds = Math.max(0, (Date.now() - date) / 1000);
  const [unit, size] = [["day", 86400], ["hour", 3600], ["minute", 60]].find(([, size]) => seconds >= 2 * size) ?? ["second", 1];
  return new Intl.RelativeTimeFormat("en").format(-Math.floor(seconds / size), unit);
}

// The wall-clock time, as date inputs and plotly take it.
function localIso(date) {
  return new Date(date - date.getTimezoneOffset() * 60000).toISOString().slice(0, 19);
}

function localise(root) {
  for (const element of root.querySelectorAll("[datetime]")) {
    const date = new Date(element.getAttribute("datetime"));
    element.textContent = formatTime(date, element.dataset.style);
    element.setAttribute("title", formatTime(date, "full"));
  }
}

async function fetchPage(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

async function include(placeholder) {
  const page = await fetchPage(placeholder.dataset.include);
  placeholder.replaceWith(page.getElementById(placeholder.id));
}

// What the server sent for each element, before any script changed it.
const sent = new WeakMap();

function remember(parent) {
  for (const child of parent.children) {
    sent.set(child, child.outerHTML);
    if (isContainer(child)) remember(child);
  }
}

const isContainer = (element) => element.matches(".columns, .panel:not([data-include]), .log");
const nameOf = (element) => element.id || sent.get(element);

// Replace only what has changed, so that a half-filled form, an open traceback or a selection stays.
function update(old, fresh) {
  const present = Map.groupBy(old.children, nameOf);
  const wanted = [...fresh.children].map((next) => {
    const match = present.get(nameOf(next))?.shift();
    if (!match) return next;
    if (sent.get(match) === sent.get(next)) return match;
    if (isContainer(next)) {
      update(match, next);
      match.className = next.className;
      sent.set(match, sent.get(next));
      return match;
    }
    return match.matches("form:focus-within") ? match : next;
  });
  const kept = new Set(wanted);
  for (const child of [...old.children]) if (!kept.has(child)) child.remove();
  wanted.forEach((child, index) => old.children[index] === child || old.insertBefore(child, old.children[index] ?? null));
}

function enhance() {
  localise(main);
  for (const placeholder of main.querySelectorAll("[data-include]")) {
    // If this fails, the placeholder's link still leads there.
    include(placeholder).catch(() => {});
  }
  document.dispatchEvent(new Event("updated"));
}

async function refresh() {
  if (!document.hidden) {
    try {
      const page = await fetchPage(location.href);
      const fresh = page.querySelector("main");
      const focused = document.activeElement;
      remember(fresh);
      update(main, fresh);
      if (!focused.isConnected) main.querySelector(`[href="${CSS.escape(focused.getAttribute("href"))}"]`)?.focus({ preventScroll: true });
      main.dataset.refresh = fresh.dataset.refresh ?? "";
      document.title = page.title;
      document.getElementById("stale").hidden = true;
      enhance();
    } catch {
      document.getElementById("stale").hidden = false;
    }
  }
  refreshLater();
}

function refreshLater() {
  if (main.dataset.refresh) setTimeout(refresh, 1000 * main.dataset.refresh);
}

function highlight(container) {
  const words = JSON.parse(container.dataset.words).map((word) => word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"));
  const found = new Highlight();
  for (const { firstChild: text } of container.querySelectorAll("[data-highlight]")) {
    for (const match of text?.data.matchAll(new RegExp(words.join("|"), "giu")) ?? []) {
      found.add(new StaticRange({ startContainer: text, startOffset: match.index, endContainer: text, endOffset: match.index + match[0].length }));
    }
  }
  CSS.highlights.set("found", found);
}

// The URL holds instants, so that a link means the same in every zone, and leaves blank filters out.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.method !== "get") return;
  for (const [name, value] of [...formData]) {
    if (value === "") formData.delete(name);
    else if (target.elements[name].type === "datetime-local") formData.set(name, new Date(value).toISOString());
  }
}, true);

document.querySelector(".console textarea")?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
});

for (const input of document.querySelectorAll("[data-instant]")) {
  const given = input.dataset.instant;
  const date = new Date(/T[\d:.]+$/.test(given) ? `${given}Z` : given);
  if (!isNaN(date)) input.value = localIso(date).slice(0, 16);
}
document.getElementById("zone")?.replaceChildren(`Times in ${Intl.DateTimeFormat().resolvedOptions().timeZone}`);
remember(main);
enhance();
refreshLater();
if (CSS.highlights) document.querySelectorAll("[data-words]:not([data-words='[]'])").forEach(highlight);
