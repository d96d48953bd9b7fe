// Keeps a page fresh. The server renders everything: this fetches the page again, and swaps in the
// children of each [data-live] element that have changed. Every page works without it.
//
//   data-every="N"     fetch again after N seconds
//   data-stream="URL"  fetch again when these server-sent events say so
"use strict";

const LEAST_GAP_MS = 150;
const ARMING_MS = 600;
const served = new WeakMap(); // each child's HTML as it came, whatever has been typed in it since
const progress = new Map();
let draft = { request: 0, text: "" };
let timer, stream, decisions, isFetching, isStale;

const find = (selector) => document.querySelector(selector);
const all = (selector) => document.querySelectorAll(selector);
const pause = (ms) => new Promise((done) => setTimeout(done, ms));

function keepingTheEndInView(change) {
  const gap = () => document.documentElement.scrollHeight - innerHeight - scrollY;
  const wasAtEnd = find("#end") && gap() < 40;
  change();
  if (wasAtEnd) scrollBy(0, gap());
}

// A click that was meant for another call's button, such as the second of two, must not land.
function armDecisions() {
  const now = [...all(".decision")].map((each) => each.id).join();
  if (now === decisions) return;
  decisions = now;
  const inert = [{ pointerEvents: "none", opacity: 0.5 }, { pointerEvents: "none" }];
  for (const button of all(".decision button")) button.animate(inert, ARMING_MS);
}

function update(region, fresh) {
  const old = new Map([...region.children].map((child) => [served.get(child), child]));
  const wanted = [...fresh.children].map((child) => {
    const html = child.outerHTML;
    const kept = old.get(html) ?? child;
    old.delete(html);
    served.set(kept, html);
    return kept;
  });
  for (const child of [...region.children]) if (!wanted.includes(child)) child.remove();
  wanted.forEach((child, place) => {
    // One that is in its place is not moved, which would cost it the focus.
    if (region.children[place] !== child) region.insertBefore(child, region.children[place] ?? null);
  });
  delete region.dataset.every;
  Object.assign(region.dataset, fresh.dataset);
}

async function refresh() {
  isStale = isFetching;
  if (isFetching) return;
  isFetching = true;
  try {
    const response = await fetch(location.pathname + location.search);
    if (response.redirected) return location.reload(); // the login has ended
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    // A link that is swapped between the press and the release would lose its click.
    while (find("[data-live] a:active")) await pause(LEAST_GAP_MS);
    keepingTheEndInView(() => {
      for (const region of all("[data-live]")) update(region, page.getElementById(region.id));
      showTransients();
      armDecisions();
    });
    find("#offline").hidden = true;
  } catch {
    find("#offline").hidden = false;
  }
  await pause(LEAST_GAP_MS);
  isFetching = false;
  if (isStale) refresh();
  else watch();
}

function showTransients() {
  const reply = find(`[data-draft="${draft.request}"]`);
  if (reply) reply.textContent = draft.text;
  for (const place of all("[data-progress]")) {
    const news = progress.get(Number(place.dataset.progress));
    if (!news) continue;
    const [bar, words] = place.children;
    bar.hidden = news.fraction === null;
    bar.value = news.fraction ?? 0;
    words.textContent = news.message;
  }
}

function hear({ data }) {
  const news = JSON.parse(data);
  if (news.number) return refresh();
  if (news.call) progress.set(news.call, news);
  else draft = { request: news.request, text: (news.offset ? draft.text : "") + news.text };
  keepingTheEndInView(showTransients);
}

function hangUp() {
  stream?.close();
  stream = null;
}

function watch() {
  clearTimeout(timer);
  // A browser opens only six connections to a host, so a hidden tab gives its own up.
  if (document.hidden) return hangUp();
  const isOffline = !find("#offline").hidden;
  const seconds = isOffline ? 2 : find("[data-every]")?.dataset.every;
  if (seconds) timer = setTimeout(refresh, seconds * 1000);
  const region = find("[data-stream]");
  if (!region || stream || isOffline) return;
  stream = new EventSource(`${region.dataset.stream}?after=${region.dataset.after}`);
  stream.onmessage = hear;
  stream.onerror = () => {
    hangUp();
    setTimeout(refresh, 500);
  };
}

for (const child of all("[data-live] > *")) served.set(child, child.outerHTML);
armDecisions();
if (find("[data-live]")) {
  document.addEventListener("visibilitychange", () => (document.hidden ? watch() : refresh()));
  watch();
}

find("[data-enter-sends]")?.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
});
