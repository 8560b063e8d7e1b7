// On a phone the tabs scroll sideways.
const tab = document.querySelector(".tabs [aria-current]");
tab?.parentElement.scrollTo({ left: tab.offsetLeft - tab.parentElement.offsetWidth / 2 });

// Only the browser knows which address it is at, whatever proxy stands in between.
for (const warning of document.querySelectorAll("[data-unless-origin]")) {
  warning.hidden = new URL(warning.dataset.unlessOrigin).origin === location.origin;
}
