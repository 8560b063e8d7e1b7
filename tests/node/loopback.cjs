// Preloaded into Node peers (`node --require`): they listen on, and connect to, loopback only.
const dns = require("node:dns");
const net = require("node:net");

const HOME = "127.0.0.1";
const LOOPBACK = new Set([HOME, "::1", "localhost"]);

// Node binds at once when given no host, and some peers read their port straight after listen().
// Given a host it asks dns.lookup first, so for this one call the answer comes without delay.
function withInstantLookup(action) {
  const { lookup } = dns;
  dns.lookup = (_host, ...rest) => {
    const done = rest.pop();
    if (rest[0]?.all) done(null, [{ address: HOME, family: 4 }]);
    else done(null, HOME, 4);
  };
  try {
    return action();
  } finally {
    dns.lookup = lookup;
  }
}

const { listen } = net.Server.prototype;
net.Server.prototype.listen = function (...args) {
  const [where] = args;
  const port = Number(typeof where === "object" ? where?.port : where) || 0;
  const callbacks = args.filter((arg) => typeof arg === "function");
  return withInstantLookup(() => listen.call(this, { port, host: HOME }, ...callbacks));
};

// fetch, http and tls all connect through here.
const { connect } = net.Socket.prototype;
net.Socket.prototype.connect = function (...args) {
  const [first, second] = args.flat();
  const host = typeof first === "object" ? first.host : second;
  if (typeof host !== "string" || LOOPBACK.has(host)) return connect.apply(this, args);
  process.nextTick(() => this.destroy(new Error(`Test peers reach loopback only, not ${host}`)));
  return this;
};
