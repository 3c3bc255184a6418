/** Speaks an agent's side of the protocol to a real collector, for containers that do not exist. */

import { PassThrough } from "node:stream";
import type { JsonObject } from "@bufbuild/protobuf";
import { type Collector, type Labels, nanosOf, type Stacks } from "./collector";
import type { Connection } from "./rpc";

const HEARTBEAT_MILLISECONDS = 5000;
const KILL_MILLISECONDS = 30_000;
/** Where the profiles that are to be delivered are first stored. No test looks so far back. */
const SCRATCH_MINUTES_AGO = 50;

const containerOf = ({ namespace = "", workload = "", pod = "", container = "", image = "" }: Labels) =>
  ({ id: `${pod}-${container}`, namespace, workload, pod, name: container, image, podLabels: { app: workload } });

async function drain(replies: AsyncIterable<JsonObject>) {
  const all = [];
  for await (const reply of replies) all.push(reply);
  return all;
}

export class Agent {
  private readonly connection: Connection;
  private readonly messages = new PassThrough({ objectMode: true });
  private readonly heartbeats = setInterval(() => { this.report({}); }, HEARTBEAT_MILLISECONDS).unref();
  private latest: JsonObject = {};
  private containers: JsonObject[] = [];
  private serial = 0;

  constructor(private readonly collector: Collector, private readonly node: string, containers: Labels[]) {
    this.connection = collector.connect("agent");
    this.messages.write({ hello: { node, version: "0.1.0" } });
    this.profile(containers);
    // Both streams are broken when the test ends.
    void Promise.allSettled([drain(this.connection.stream("AgentService/Attach", this.messages)), drain(this.connection.stream("ControlService/TakeOrders", [{ node }]))]);
  }

  /** Replaces its list of containers. */
  profile(containers: Labels[]) {
    this.containers = containers.map(containerOf);
    this.report({ targets: containers.map((labels) => ({ labels, containerId: containerOf(labels).id })), inventory: { containers: this.containers } });
  }

  /** Sends its report, with these fields replaced. */
  report(changes: JsonObject) {
    this.latest = { ...this.latest, ...changes };
    this.send({ report: this.latest });
  }

  send(message: JsonObject) {
    this.messages.write(message);
  }

  die() {
    clearInterval(this.heartbeats);
    this.connection.abort();
  }

  offerGoPort(labels: Labels, portName: string) {
    const containerId = containerOf(labels).id;
    this.report({ inventory: { containers: this.containers, endpoints: [{ id: `${containerId}:6060`, containerId, port: 6060, portName }] } });
  }

  /** A profile to deliver. Only the collector can write a block, so the stacks are stored and then asked for. */
  async record(event: string, stacks: Stacks, type = event): Promise<JsonObject> {
    const scratch = `${this.node}-${this.serial++}`;
    await this.collector.push({ scratch }, this.collector.ago(SCRATCH_MINUTES_AGO), this.collector.ago(SCRATCH_MINUTES_AGO) + KILL_MILLISECONDS, stacks, type);
    const { block = "" } = await this.collector.connect("read").call("QueryService/MergeProfile", { query: `${type}{scratch="${scratch}"}`, from: "1h" });
    return { event, engine: "ebpf", block };
  }

  async deliver(captureId: string, target: number, profiles: JsonObject[], more: JsonObject = {}, end = Date.now()) {
    const times = { startedUnixNanos: nanosOf(end - KILL_MILLISECONDS), endedUnixNanos: nanosOf(end) };
    await drain(this.connection.stream("ControlService/Deliver", [{ captureId, target, node: this.node, profiles, ...times, ...more }]));
  }

  /** Reports an OOM kill with the 30 s before it, and gives its capture's ID. */
  async kill(labels: Labels, time: number, profiles: JsonObject[], notes: string[] = []): Promise<string> {
    const id = ((BigInt(Math.round(time)) << 20n) + BigInt(this.serial++)).toString(16).padStart(16, "0");
    await this.deliver(id, 0, profiles, { killed: containerOf(labels), notes }, time);
    return id;
  }
}
