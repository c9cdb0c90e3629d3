/** What the console answers to each question. Times are in milliseconds since 1970. */

interface Answers {
  overview: Overview;
  queues: Reading<Page<Queue>>;
  agents: Reading<Page<AgentRow>>;
  held: Reading<Page<Mail>>;
  dead: Reading<Page<Mail>>;
  content: Content;
  trace: Trace;
  preview_purge: PurgePreview;
  purge: null;
  release: null;
  retry: null;
  discard: null;
  set_relay: null;
}

type Reading<T> =
  | { state: "pending" }
  | { state: "unknown"; problem: string }
  | { state: "known"; at: number; value: T };

interface Page<Row> {
  total: number;
  matching: number;
  offset: number;
  size: number;
  rows: Row[];
}

interface Overview {
  now: number;
  agent: string;
  network: string;
  protection: "quorum" | "signed" | "sealed";
  may_inspect: boolean;
  may_purge: boolean;
  groups: Group[];
  status: Status | null;
  queues: Reading<QueueTotals>;
  agents: Reading<AgentTotals>;
  held: Reading<number>;
  dead: Reading<{ count: number; is_partial: boolean }>;
  demo: Demo | null;
}

interface Group {
  name: string;
  kind: string | null;
  relays: string[];
}

/** What `mirror status --json` prints. */
interface Status {
  at: string;
  revision: number | null;
  healthy: boolean;
  faults_left: number | null;
  sets: RouteSet[];
  relays: Relay[];
  findings: Finding[];
}

interface RouteSet {
  name: string | null;
  previous: boolean;
  k: number;
  majority: number;
  working: number;
  faults_left: number | null;
  safe: boolean;
  relays: string[];
  breaking_groups: string[];
}

interface Relay {
  name: string;
  address: string;
  role: "voting" | "standby" | "previous";
  state: "healthy" | "slow" | "incomplete" | "down" | "silent" | "refusing" | "lying";
  via: string | null;
  round_trip_ms: number | null;
  backlog: { full_percent: number | null } | null;
  findings: Finding[];
}

interface Finding {
  cause: string;
  text: string;
  advice: string;
}

/** A figure that was not known is null. */
interface Sample {
  at: number;
  messages: number | null;
  age: number | null;
}

/** A number that an honest relay reports or exceeds. */
interface Amount {
  at_least: number;
  is_exact: boolean;
}

/** The first few of a list, and its length. */
interface Some<T> {
  count: number;
  first: T[];
}

/** Both texts follow the relay's name. */
interface RelayAnswer {
  relay: string;
  problem: string | null;
  differs: string | null;
}

interface QueueTotals {
  messages: Amount;
  queues: number;
  oldest: number | null;
  history: Sample[];
  is_complete: boolean;
  relays: RelayAnswer[];
  full: Page<Queue>;
  unserved: Page<Queue>;
}

interface Queue {
  to: string;
  from: string;
  messages: Amount;
  bytes: Amount;
  oldest: number | null;
  /** The limit that it has reached. */
  full: string | null;
  is_served: boolean | null;
  is_dead_letters: boolean;
  differs: string[];
  history?: Sample[] | null;
}

interface AgentTotals {
  online: number;
  unknown: number;
  total: number;
  is_complete: boolean;
  relays: RelayAnswer[];
}

interface AgentRow {
  name: string;
  online: boolean | null;
  /** Each address, with its number of consumers. */
  serves: Some<[string, number]>;
  /** False if it may have more addresses or consumers. */
  is_complete: boolean;
  waiting: Amount | null;
  sent: Amount | null;
  /** The addresses at which its queue is full. */
  refused_at: Some<string>;
  /** Each is null if it allows anyone. */
  may_send_to: Some<string> | null;
  may_receive_from: Some<string> | null;
  differs: string[];
}

/** A held message or a dead letter. */
interface Mail {
  key: string;
  id: string;
  from: string;
  to: string;
  at: number;
  size: number;
  tier: string;
  reasons: string[];
  attempts: number | null;
  is_released: boolean;
}

interface Content {
  format: string;
  labels: [string, string][];
  text: string;
  omitted: number;
}

/** What `mirror trace --json` prints, and where this agent has put the message since. */
interface Trace {
  id: string;
  state: "waiting" | "delivered" | "rejected" | "expired" | "unknown";
  to: string | null;
  sent_at: string | null;
  expires_at: string | null;
  purged_by: string | null;
  relays: RelayAnswer[];
  kept: "held" | "dead" | null;
}

interface PurgePreview {
  ticket: number;
  messages: number;
  is_complete: boolean;
}

interface Demo {
  relays: Record<string, Conduct>;
  votes: Vote[];
}

type Conduct = "honest" | "lying" | "dead";

interface Vote {
  id: string | null;
  number: number;
  text: string;
  agreed: string[];
  dissented: string[];
  is_delivered: boolean;
}
