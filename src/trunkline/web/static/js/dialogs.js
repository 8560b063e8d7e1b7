// Opens and closes dialogs, and the message that follows a saved form.
document.addEventListener("click", ({ target }) => {
  const opener = target.closest("[data-open]");
  if (opener) document.getElementById(opener.dataset.open).showModal();
  target.closest("[data-close]")?.closest("dialog").close();
  target.closest("[data-dismiss]")?.closest(".toast").remove();
});

const toast = document.querySelector(".toast");
if (toast) setTimeout(() => toast.remove(), 8000);
