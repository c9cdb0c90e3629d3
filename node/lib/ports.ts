/** Addresses for the relays of a test network. */

import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer } from "node:net";

import { MirrorError } from "./errors.js";

const LOOPBACK = "127.0.0.1";

export interface Reservation {
  address: string;
  release(): void;
}

/**
 * An address that no other program is given, even while its relay is stopped.
 *
 * The system picks a port, which then stays bound on 127.0.0.1. The relay listens on the same port
 * of another loopback address, which is made from this process's id.
 */
export async function reserveAddress(): Promise<Reservation> {
  for (let tries = 0; tries < 1000; tries++) {
    const udp = createSocket("udp4").bind(0, LOOPBACK).unref();
    await once(udp, "listening");
    const { port } = udp.address();
    const tcp = createServer().listen(port, LOOPBACK).unref();
    const release = (): void => {
      udp.close();
      tcp.close();
    };
    try {
      await once(tcp, "listening");
    } catch {
      release();
      continue;
    }
    if (process.platform === "linux") return { address: `${ownHost()}:${port}`, release };
    // There is no other loopback address, so the relay needs this one back.
    release();
    return { address: `${LOOPBACK}:${port}`, release: () => undefined };
  }
  throw new MirrorError(`found no free ports on ${LOOPBACK}`);
}

function ownHost(): string {
  const { pid } = process;
  return [127, 64 + (pid >> 16), (pid >> 8) & 255, pid & 255].join(".");
}
