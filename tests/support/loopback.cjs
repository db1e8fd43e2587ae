// Preloaded into Node programs that would listen on every interface, to keep them on loopback.
// It sits below `listen`, because giving that a host would make the binding asynchronous.
const { Server } = require("node:net");

const bind = Server.prototype._listen2;
Server.prototype._listen2 = function (address, port, family, ...rest) {
  const everywhere = port >= 0 && [null, undefined, "::", "0.0.0.0"].includes(address);
  return everywhere
    ? bind.call(this, "127.0.0.1", port, 4, ...rest)
    : bind.call(this, address, port, family, ...rest);
};
