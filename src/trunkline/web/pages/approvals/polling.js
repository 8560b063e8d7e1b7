// Asks the server again and again while the tab is in view. Any node can answer.
export function poll(url, milliseconds, onAnswer) {
  let timer;
  let stopped = false;
  async function ask() {
    clearTimeout(timer);
    if (!document.hidden) {
      const answer = await read(url);
      if (answer !== null && !stopped) await onAnswer(answer);
    }
    clearTimeout(timer);
    if (!stopped) timer = setTimeout(ask, milliseconds);
  }
  document.addEventListener("visibilitychange", ask);
  ask();
  return () => {
    stopped = true;
    document.removeEventListener("visibilitychange", ask);
  };
}

// Null while the server is away or the person is signed out.
export function read(url) {
  return fetch(url, { headers: { Accept: "application/json" } })
    .then((response) => (response.ok ? response.text() : null))
    .catch(() => null);
}
