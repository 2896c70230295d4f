// What the page reads of the gateway's answers. Only the type checker uses this file.

/** One line of `/healthz`. */
export interface Health {
  kind: string;
  name: string;
  state: string;
  ok: boolean;
  reason?: string;
}

export interface Receiver {
  name: string;
  topic: string;
  credit: number;
  unsettled: number;
  rate: number;
  last_event_at: string | null;
  received: number;
  filtered: number;
  unknown: number;
  duplicate: number;
  dropped: number;
  dead: number;
}

export interface Connection {
  name: string;
  since: string;
  host: string | null;
  reconnects: number;
  certificate_expires: string | null;
  holder: string | null;
  receivers: Receiver[];
}

export interface Group {
  name: string;
  patterns: string[];
  lag: number;
  members: number;
  oldest: string | null;
}

export interface Part {
  kind: string;
  name: string;
  fault: string | null;
  counters: Record<string, number>;
  gauges: Record<string, number>;
}

/** `/api/status`. */
export interface Status {
  version: string;
  fabric: { kind: string; max_bytes: number; retained: { bytes: number } | null };
  connections: Connection[];
  groups: Group[];
  parts: Part[];
}

/** One look at the gateway. Only an admin gets `status`. `now` is by the gateway's clock. */
export interface Snapshot {
  health: Health[];
  status?: Status;
  now: number;
}

export interface Message {
  seq: number;
  topic: string;
  connection: string;
  received_at: string;
  loss_gap: number;
  properties: Record<string, unknown>;
  body: any;
}

/** A channel's value is a message if a rule set it, and any JSON if a user did. */
export interface Channel {
  size: number;
  entries: Record<string, any>;
}
