/** The service's JSON. /openapi.json and /asyncapi.json describe every field. */

export type Mode = "training" | "decision_directed" | "frozen" | "blind";
export type Modulation =
  "bpsk" | "pam4" | "pam8" | "qpsk" | "8psk" | "16qam" | "32qam" | "64qam" | "256qam" | "16apsk" | "32apsk";
/** Real numbers, or complex ones as [re, im]. */
export type Numbers = (number | [number, number])[];

/** The values of one stream or, for several, a row for each instant. */
export type Streams<Values> = Values | Values[];

/** What a link and its equalizer must agree on. */
export interface Signal {
  /** A name, or the points. */
  modulation: Modulation | Numbers;
  priors: number[] | null;
  inputs: number;
  outputs: number;
}

export interface EqualizerSettings extends Signal {
  structure: "mlp" | "linear" | "volterra" | "sequence";
  detector: "trellis" | "slicer" | null;
  rule: string | null;
  preamble: number[] | null;
  frame: number[] | number[][] | null;
  preset: "paper" | null;
  training_symbols: number;
  [setting: string]: unknown;
}

export interface LinkSettings extends Signal {
  channel: string | Numbers;
  snr_db: number;
  distortion: "none" | "cubic" | "saturating" | "folded" | "amplifier";
  after: string | Numbers | null;
  fading: number | null;
  seed: number;
  symbol_rate: number | null;
  [setting: string]: unknown;
}

export interface NewSession {
  equalizer?: Partial<EqualizerSettings>;
  link?: Partial<LinkSettings> | null;
  name?: string;
  /** A key that the entrants of one race share. */
  race?: string | null;
  running?: boolean;
  while_watched?: boolean;
}

export interface SessionPatch {
  mode?: Mode | "auto";
  running?: boolean;
  link?: Partial<LinkSettings>;
}

export interface SessionInfo {
  id: string;
  name: string;
  equalizer: EqualizerSettings;
  link: LinkSettings | null;
  running: boolean;
  while_watched: boolean;
  mode: Mode | "auto";
  streaming: boolean;
  samples: number;
  metrics: Metrics;
  /** Why the session has stopped, if an error has stopped it. */
  failure: string | null;
  race: string | null;
  /** In ISO 8601; null if an earlier release made the session. */
  created: string | null;
}

export interface Convergence {
  /** Decided when the running MSE first reached 0.1, if that is among the `searched` ones. */
  symbols: number | null;
  searched: number;
  /** Whether the answer will stay as it is while the session runs on. */
  final: boolean;
}

/** The metrics as they stood after `symbols` symbols. */
export interface Point {
  symbols: number;
  mse: number;
  step_size: number;
  recent_ber: number | null;
  estimated_ber: number;
  bits: number;
  bit_errors: number;
  /** Null in the points of an earlier release. */
  trained_symbols: number | null;
  /** The error that the network takes out: 0 while it rests, and null unless it has a trellis. */
  network_gain_db: number | null;
}

export interface Metrics extends Point {
  mode: Mode;
  locked: boolean;
  ber: number | null;
  symbol_errors: number;
  trained_symbols: number;
  invalid_samples: number;
  evm: number;
  snr_db: number;
  skipped_share: number;
  carrier_offset: number;
  phase_ambiguous: boolean;
  gmi: number | null;
  /** With several outputs, each one's own figures. */
  outputs: Metrics[] | null;
}

/** A change of mode or of lock, or the start of a burst or a frame. Mode and lock hold from `symbol` on. */
export interface Event {
  symbol: number;
  kind: "mode" | "lock" | "burst" | "frame";
  mode: Mode;
  locked: boolean;
}

/** The link's settings from `symbol` on, with `symbol_rate` null. */
export interface LinkStep {
  symbol: number;
  link: LinkSettings;
}

/** An impulse response. With several inputs, each delay has a row of each input's taps for each output. */
export interface Response {
  delays: number[];
  taps: Streams<Numbers>;
}

export interface Channels {
  learnt: Response;
  /** The linear part of the link as it is now, if there is a link and it has at most 512 taps in all. */
  true: Response | null;
}

export interface History {
  type: "history";
  points: Point[];
  events: Event[];
  links: LinkStep[];
}

export interface Update {
  type: "update";
  metrics: Metrics;
  start: number;
  decisions: Streams<number[]>;
  soft: Streams<Numbers>;
  /** Unknown is 255, or -1 with 256 points. */
  reference: Streams<number[]>;
  received: Streams<Numbers>;
  points: Point[];
  events: Event[];
  links: LinkStep[];
  /** Null while the last one holds. */
  channel: Channels | null;
}

export type WatchMessage = { type: "session"; session: SessionInfo } | History | Update;

export type StreamMessage =
  | { type: "ready"; position: number; session: SessionInfo }
  | { type: "durable"; position: number }
  | { type: "error" | "unsaved"; message: string };
