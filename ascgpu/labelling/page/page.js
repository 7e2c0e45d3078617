// The server holds the labels. A tab holds only the clip that it shows, and its search.
// Users' text enters the page as text nodes, and in no other way.
"use strict";

const DIGITS = [..."1234567890"];
const LETTERS = [..."abcdefghijklmnopqrstuvwxyz"];
const CLASS_KEYS = [...DIGITS, ...LETTERS, ...LETTERS.map((letter) => `⇧${letter}`)];
const COMMAND_KEYS = {
  Enter: "accept", " ": "replay", ArrowRight: "skip", Backspace: "undo",
  Escape: "stop-search", ".": "alike", "-": "reject",
};
const FIELD_KEYS = { "+": "new-class", "/": "words" };
const HIGHEST_PLAYED = 24000;  // Hz
const STOPPED = "The server has stopped. Your earlier answers are saved: " +
  "run the same command again, and use the address that it prints.";

const $ = (id) => document.getElementById(id);
let view = { clip: null, classes: [] };
let search = {};
let searchTitle = "";
let isBusy = false;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function say(id, text) {
  $(id).textContent = text;
  $(id).hidden = !text;
}

const plural = (count, word) => `${count.toLocaleString("en")} ${word}${count === 1 ? "" : "s"}`;
const clock = (time) => `${Math.floor(time / 60)}:${(time % 60).toFixed(2).padStart(5, "0")}`;

async function call(action, parameters = {}) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(action, { method: "POST", headers, body: JSON.stringify(parameters) })
    .catch(() => { throw new Error(STOPPED); });
  if (response.status === 403) throw new Error(STOPPED);
  if (response.status === 409) throw new Error((await response.json()).error);
  if (!response.ok) throw new Error(`The server failed (${response.status}). See its terminal.`);
  return response.json();
}

// One step at a time. A key that comes meanwhile is dropped: it would label a clip unheard.
async function step(work) {
  if (isBusy) return;
  isBusy = true;
  document.body.ariaBusy = "true";
  try {
    await work();
    say("error", "");
  } catch (error) {
    if (view.clip) await show(view.clip).catch(() => {});  // another tab may be the cause
    say("error", error.message);
  }
  isBusy = false;
  document.body.ariaBusy = "false";
}

// Shows the next clip, or the one that is to stay.
async function show(stay = null) {
  const before = view.clip;
  view = await call("view", { search, stay: stay?.stretch });
  if (stay) view.clip.picked_by = stay.picked_by;
  drawClip();
  drawClasses();
  drawProgress();
  if (String(before?.stretch) !== String(view.clip?.stretch)) await loadSound();
}

async function loadSound() {
  $("audio").pause();
  $("audio").removeAttribute("src");
  $("audio").load();
  $("spectrogram").removeAttribute("src");
  $("mark").hidden = true;
  if (!view.clip) return;
  const sound = await call("sound", { clip: view.clip.stretch });
  $("slow").hidden = sound.top <= HIGHEST_PLAYED;
  const slowed = !$("slow").hidden && $("slowed").checked;
  const { audio } = slowed ? await call("sound", { clip: view.clip.stretch, slowed }) : sound;
  $("spectrogram").src = sound.picture;
  $("audio").src = audio;
  $("top").textContent = `${+(sound.top / 1000).toFixed(1)} kHz`;
  if (sound.marked) {
    const [from, to] = sound.marked;
    Object.assign($("mark").style, { left: `${100 * from}%`, width: `${100 * (to - from)}%` });
    $("mark").hidden = false;
  }
  play(0);
}

function play(from) {
  $("audio").currentTime = from;
  $("audio").play().catch(() => {});  // a browser plays nothing before the first click or key
}

function moveCursor() {
  $("cursor").style.left = `${(100 * $("audio").currentTime) / $("audio").duration || 0}%`;
  if (!$("audio").paused) requestAnimationFrame(moveCursor);
}

function drawClip() {
  const { clip, last, rejection } = view;
  $("clip").hidden = !clip;
  $("finished").hidden = !!clip;
  $("searching").hidden = !searchTitle;
  $("searching-text").textContent = searchTitle;
  $("undo").disabled = !last;
  const replaced = last?.before ? ` (it replaced “${last.before}”)` : "";
  $("undo-text").textContent = !last ? "Undo" : last.label ? `Undo “${last.label}”${replaced}` : "Undo skip";
  $("forget-skips").hidden = !view.skipped;
  if (!clip) return;
  const [, start, end] = clip.stretch;
  $("name").textContent = clip.name;
  $("times").textContent = end === null ? "" : `${clock(start)} to ${clock(end)}`;
  say("remark", clip.label ? `This clip has the label “${clip.label}” already.` : "");
  $("accept").disabled = !clip.guess;
  $("accept-text").textContent = clip.guess ? `${rejection ? "Confirm" : "Yes, it is"} “${clip.guess}”`
    : view.classes.length ? "No guess yet: choose a class" : "Add a class to begin";
  $("reject").hidden = !rejection;
}

function drawClasses() {
  $("classes").replaceChildren(...view.classes.map(({ name, count }, place) => {
    const key = CLASS_KEYS[place] ? element("kbd", "", CLASS_KEYS[place]) : "";
    const choose = element("button", name === view.clip?.guess ? "class guessed" : "class",
      key, element("bdi", "", name), element("span", "quiet", count));
    choose.onclick = () => answer(name);
    const edit = element("button", "rename", "✎");
    edit.title = edit.ariaLabel = `Rename ${name}`;
    edit.onclick = () => rename(name, count);
    return element("li", name.length > 20 ? "long" : "", choose, edit);
  }));
}

function drawProgress() {
  const { right, all, recent } = view.guesses;
  const counts = { labelled: view.labelled, skipped: view.skipped, left: view.left, "silent or unreadable": view.unusable };
  $("progress").textContent = Object.entries(counts).filter(([word, count]) => count || word === "labelled")
    .map(([word, count]) => `${count.toLocaleString("en")} ${word}`).join(" · ");
  $("guesses").textContent = `The guess was right before ${right} of ${plural(all, "answer")}. Lately:`;
  $("record").hidden = !all;
  $("recent").replaceChildren(...recent.map((hit) => element("span", hit ? "right" : "wrong", hit ? "✓" : "✗")));
  $("lost").hidden = !view.lost;
  $("lost-text").textContent = `The table has lost ${plural(view.lost, "answer")} given here. ` +
    "That happens when a spreadsheet saves an older copy over it.";
  for (const control of $("search").elements) control.disabled = !view.knows_text;
  $("words").placeholder = view.knows_text ? "Search by text, such as: a dog barking (/)" : "Search by text needs --pretrained";
  $("saved").textContent = `Each answer is saved at once in ${view.table}`;
}

function answer(label) {
  if (!view.clip) return;
  step(async () => {
    const { stretch, picked_by, guess } = view.clip;
    await call("answer", { clip: stretch, label, picked_by, guess }).catch((error) => {
      throw new Error(`That answer was not saved. ${error.message}`);
    });
    await show();
  });
}

function rename(old, count) {
  const typed = prompt(`Rename “${old}” to${count ? "" : " (or leave it empty to remove it)"}:`, old)?.trim();
  if (typed === undefined || typed === old) return;
  const merges = view.classes.some(({ name }) => name === typed);
  if (merges && !confirm(`Merge “${old}” into “${typed}”? This cannot be undone.`)) return;
  change("rename", { old, new: typed });
}

const change = (action, parameters) => step(async () => {
  await call(action, parameters);
  await show(view.clip);
});

const searchFor = (query, title) => step(async () => {
  [search, searchTitle] = [query, title];
  await show();
});

async function followTraining() {
  const { running, error, folder, lines, notes } = await call("training").catch((failure) => ({ error: failure.message }));
  $("train").disabled = !!running;
  const paragraphs = (texts) => texts.map((text) => element("p", "", text));
  if (running) {
    $("run").replaceChildren("Training. You can go on labelling.");
    setTimeout(followTraining, 500);
  } else if (error) {
    $("run").replaceChildren(element("p", "alert", error));
  } else if (folder) {
    const details = element("details", "", element("summary", "", "Notes on this run"), ...paragraphs(notes));
    $("run").replaceChildren(element("p", "", "The model and its report are in ", element("code", "", folder)),
      ...paragraphs(lines), notes.length ? details : "");
  }
}

$("accept").onclick = () => answer(view.clip.guess);
$("reject").onclick = () => answer(view.rejection);
$("skip").onclick = () => answer(null);
$("replay").onclick = () => ($("audio").paused ? play(0) : $("audio").pause());
$("picture").onclick = (event) => {
  const { left, width } = $("picture").getBoundingClientRect();
  play((($("audio").duration || 0) * (event.clientX - left)) / width);
};
$("slowed").onchange = () => step(loadSound).then(() => $("slowed").blur());
$("audio").onplay = moveCursor;
$("alike").onclick = () => searchFor({ like: view.clip.stretch }, `Clips like ${view.clip.name}`);
$("stop-search").onclick = () => searchFor({}, "");
$("restore").onclick = () => change("restore");
$("forget-lost").onclick = () => change("forget_lost");
$("forget-skips").onclick = () => change("forget_skips");
$("undo").onclick = () => step(async () => {
  const { last } = view;
  await call("undo", { stretch: last.stretch, label: last.label });
  await show(last).catch(() => show());  // it may be from another folder, or of other windows
});
$("train").onclick = () => step(async () => {
  await call("train");
  await followTraining();
});

function onText(form, field, use) {
  $(form).onsubmit = (event) => {
    event.preventDefault();
    const text = $(field).value.trim();
    if (!text || isBusy) return;
    $(field).value = "";
    document.activeElement.blur();
    use(text);
  };
}
onText("add", "new-class", (name) => change("add_classes", { names: [name] }));
onText("search", "words", (text) => searchFor({ text }, `Clips like “${text}”`));

// After a click, Enter and Space are for the clip again. A button reached by Tab keeps them.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
$("audio").onfocus = () => $("audio").blur();

document.addEventListener("keydown", (event) => {
  if (event.target.matches("form input")) return void (event.key === "Escape" && event.target.blur());
  const isOwn = event.target.matches("button, summary, #slowed") && ["Enter", " "].includes(event.key);
  if (isOwn || event.ctrlKey || event.metaKey || event.altKey) return;
  const letter = event.key.toLowerCase();  // so that Caps Lock chooses no other class
  const place = CLASS_KEYS.indexOf(event.shiftKey && LETTERS.includes(letter) ? `⇧${letter}` : letter);
  const control = $(COMMAND_KEYS[event.key] ?? FIELD_KEYS[event.key]) ?? document.querySelectorAll(".class")[place];
  if (!control?.checkVisibility()) return;
  event.preventDefault();
  if (event.repeat) return;
  if (control.matches("input")) control.focus();
  else control.click();
});

step(show).then(followTraining);
