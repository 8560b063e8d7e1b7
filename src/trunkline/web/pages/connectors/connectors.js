// Only the browser knows which address it is at, whatever proxy stands in between.
for (const warning of document.querySelectorAll("[data-unless-origin]")) {
  warning.hidden = new URL(warning.dataset.unlessOrigin).origin === location.origin;
}
