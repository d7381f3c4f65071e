"use strict";

const POLL_MILLISECONDS = 600;

for (const button of document.querySelectorAll("[data-print]")) {
  button.hidden = false;
  button.addEventListener("click", () => window.print());
}

// A screen reader says nothing of an alert that was there when the page loaded.
document.querySelector("[data-announce]")?.focus();

async function follow(line) {
  let text;
  try {
    const state = await (await fetch(line.dataset.progress)).json();
    if (state.has_moved_on) return window.location.reload();
    text = state.progress;
  } catch {
    text = "veilfit has stopped. Start `veilfit serve` again, and open the new address. Nothing is lost.";
  }
  if (line.textContent !== text) line.textContent = text;
  setTimeout(follow, POLL_MILLISECONDS, line);
}

document.querySelectorAll("[data-progress]").forEach(follow);
