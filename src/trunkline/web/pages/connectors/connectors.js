// On a phone the tabs scroll sideways.
const tab = document.querySelector(".tabs [aria-current]");
tab?.parentElement.scrollTo({ left: tab.offsetLeft - tab.parentElement.offsetWidth / 2 });

// This is checked in the browser, because a proxy can hide its address from the server.
for (const warning of document.querySelectorAll("[data-unless-origin]")) {
  warning.hidden = new URL(warning.dataset.unlessOrigin).origin === location.origin;
}
