// Goes on with the call as soon as the person has decided on its card. It does so once: the card's
// next state would cancel that request, and a result is handed over only one time.
let resumed = false;
document.addEventListener("approval-state", ({ detail }) => {
  if (resumed || detail.state === "pending") return;
  resumed = true;
  document.getElementById("resume").requestSubmit();
});

document.getElementById("result")?.focus();
