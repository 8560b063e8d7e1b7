// A search box that hides, as one types, the items that lack any of its words.
export function filter(input) {
  const words = input.value.toLowerCase().split(/\s+/);
  const scope = document.querySelector(input.dataset.filter);
  const hasShownItem = (element) => element.querySelector("[data-search]:not([hidden])") !== null;
  for (const item of scope.querySelectorAll("[data-search]")) {
    const text = (item.dataset.search || item.textContent).toLowerCase();
    item.hidden = !words.every((word) => text.includes(word));
  }
  for (const group of scope.querySelectorAll("[data-search-group]")) {
    group.hidden = !hasShownItem(group);
  }
  for (const note of scope.querySelectorAll("[data-search-empty]")) {
    note.hidden = hasShownItem(scope);
  }
}

document.addEventListener("input", ({ target }) => {
  if (target.dataset.filter) filter(target);
});

// A link to an item that the search hides clears the search, before the browser follows it.
document.addEventListener("click", ({ target }) => {
  const id = target.closest("a[href^='#']")?.hash.slice(1);
  const item = id && document.getElementById(decodeURIComponent(id));
  if (!item?.closest("[data-search][hidden]")) return;
  for (const input of document.querySelectorAll("[data-filter]")) {
    if (!item.closest(input.dataset.filter)) continue;
    input.value = "";
    filter(input);
  }
});
