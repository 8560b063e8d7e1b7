// Asks the server again and again while the tab is in view. Any node can answer.
const GONE = false;

export function poll(url, milliseconds, onAnswer) {
  let timer;
  let stopped = false;
  async function ask() {
    clearTimeout(timer);
    if (!document.hidden) {
      const answer = await read(url);
      if (answer === GONE) return stop();
      if (answer && !stopped) await onAnswer(answer);
    }
    clearTimeout(timer);
    if (!stopped) timer = setTimeout(ask, milliseconds);
  }
  function stop() {
    stopped = true;
    document.removeEventListener("visibilitychange", ask);
  }
  document.addEventListener("visibilitychange", ask);
  ask();
  return stop;
}

// The text of the answer, GONE, or null while the server is away or the person is signed out.
export function read(url) {
  return fetch(url, { headers: { Accept: "application/json" } })
    .then((response) => {
      if (!response.ok) return response.status === 404 ? GONE : null;
      document.dispatchEvent(new Event("server-reached"));
      return response.text();
    })
    .catch(() => null);
}
