/** The errors. The Rust library chooses among them by name. */

/** The base of every error here. */
export class MirrorError extends Error {
  constructor(message: string) {
    super(message);
    this.name = new.target.name;
  }
}

/** The topology, the key, the agent's name or an option is wrong. */
export class ConfigError extends MirrorError {}

/** The topology fails its shared-failure check. `allowUnsafeTopology` runs it as it is. */
export class UnsafeTopology extends ConfigError {}

/** Too few relays answered. A message that any relay was sent may still arrive. */
export class NoQuorum extends MirrorError {}

/** The time ran out, though the relays did their part. */
export class Timeout extends MirrorError {}

/** A majority stored the message, but not every relay did. */
export class NotAll extends Timeout {}

/** A majority stored the message, but its receiver has not acknowledged it. */
export class NotDelivered extends Timeout {}

/** A request was not answered in time. */
export class NoReply extends Timeout {}

/** A policy or a quota refused the connection or the message. */
export class Refused extends MirrorError {}

/** The receiver rejected the message. `reason` is its own text, not made safe to print. */
export class Rejected extends MirrorError {
  reason = "";
}

/** The agent asked answered with an error. `reason` is its own text, not made safe to print. */
export class RequestFailed extends MirrorError {
  reason = "";
}

/** The reply stopped short, as when its handler was lost. The chunks before that are good. */
export class ReplyBroken extends MirrorError {}

/** The call with this idempotency key has ended, and none of its reply is left to take. */
export class AlreadyEnded extends MirrorError {}

/** The reply came, and this agent's guard has put it in quarantine under `id`. */
export class ReplyHeld extends MirrorError {
  id = "";
}

/** The reply came, and this agent's guard rejected it for `reason`. */
export class ReplyBlocked extends MirrorError {
  reason = "";
}

/** The message's time to live ran out before it was acknowledged. */
export class Expired extends MirrorError {}

/** That is not an address, or the message is no request and so has none to reply to. */
export class BadAddress extends MirrorError {}

/** The topology has no agent of that name. */
export class UnknownAgent extends BadAddress {}

/** The topology has no topic of that name. */
export class UnknownTopic extends BadAddress {}

/** A value, header or key cannot be sent as it is, or the JSON that came cannot be read. */
export class BadPayload extends MirrorError {}

/** The payload is larger than the topology's `max_message`. */
export class TooLarge extends BadPayload {}

/** Another consumer is receiving at this address with the same state directory. */
export class InboxInUse extends MirrorError {}

/** The inbox's state directory is damaged, full or unreadable. */
export class StateError extends MirrorError {}

/** The agent, the inbox or the stream is closed. */
export class Closed extends MirrorError {}
