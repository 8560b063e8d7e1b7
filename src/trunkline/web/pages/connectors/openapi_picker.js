// Ticks or clears the operations that the search shows. Ticking anything chooses "only those".
const list = document.querySelector("#operations");
const chooseSome = () => (document.querySelector("[name=pick][value=some]").checked = true);

list?.addEventListener("change", ({ target }) => target.checked && chooseSome());

for (const button of document.querySelectorAll("[data-tick]")) {
  button.addEventListener("click", () => {
    const on = button.dataset.tick === "on";
    for (const box of list.querySelectorAll(".operation:not([hidden]) input")) box.checked = on;
    if (on) chooseSome();
  });
}

// Enter in the search box must not submit the form around it.
document.querySelector("[data-filter='#operations']")?.addEventListener("keydown", (event) => {
  if (event.key === "Enter") event.preventDefault();
});
