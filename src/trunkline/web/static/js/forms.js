// Submits forms automatically, marks them busy, and moves focus to an error.
const SLOW_MS = 200;
const PLACE = "trunkline.place";

document.addEventListener("change", ({ target }) => {
  if (!target.form || !target.closest("[data-autosubmit]")) return;
  const place = { path: location.pathname, top: scrollY, id: target.id };
  sessionStorage.setItem(PLACE, JSON.stringify(place));
  target.form.requestSubmit();
});

// On the window, so that a page's own listeners can cancel the submit first.
addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (event.defaultPrevented || !form.matches("[method=post]:not([target], [data-download])")) return;
  if (form.ariaBusy && submitter) return event.preventDefault();
  form.ariaBusy = "true";
  setTimeout(() => form.ariaBusy && submitter?.classList.add("busy"), SLOW_MS);
});

addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("form[aria-busy]")) form.ariaBusy = null;
  for (const button of document.querySelectorAll(".button.busy")) button.classList.remove("busy");
});

// `data-show-when="kind=oauth token"` shows an element while the field `kind` has such a value.
function showChosenParts() {
  for (const part of document.querySelectorAll("form [data-show-when]")) {
    const [name, wanted] = part.dataset.showWhen.split("=");
    const chosen = new FormData(part.closest("form")).getAll(name);
    part.hidden = !wanted.split(" ").some((value) => chosen.includes(value));
    if (part.matches("fieldset")) part.disabled = part.hidden;
  }
}

function returnToPlace() {
  const place = JSON.parse(sessionStorage.getItem(PLACE));
  sessionStorage.removeItem(PLACE);
  if (place?.path !== location.pathname) return;
  scrollTo(0, place.top);
  document.getElementById(place.id)?.focus({ preventScroll: true });
}

function revealFailure() {
  const failure = document.querySelector("[aria-invalid]") ?? document.querySelector("[data-failure]");
  if (!failure) return;
  for (let fold = failure; (fold = fold.parentElement.closest("details")); ) fold.open = true;
  failure.closest("dialog")?.showModal();
  failure.focus();
}

// Gives a POST's response the URL of the form's page, so that a reload does not post again.
if (document.body.dataset.address) history.replaceState(null, "", document.body.dataset.address);
document.addEventListener("change", showChosenParts);
showChosenParts();
returnToPlace();
revealFailure();
