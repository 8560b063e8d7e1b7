// Goes on with the call as soon as the person has decided on its card.
document.addEventListener("approval-state", ({ detail }) => {
  if (detail.state !== "pending") document.getElementById("resume").requestSubmit();
});

document.getElementById("result")?.focus();
