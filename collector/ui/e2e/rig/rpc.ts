/** The collector's gRPC services, with messages as JSON. */

import { execFileSync } from "node:child_process";
import { createFileRegistry, type DescMethodStreaming, type DescMethodUnary, fromBinary, fromJson, type JsonObject, toBinary, toJson } from "@bufbuild/protobuf";
import { FileDescriptorSetSchema } from "@bufbuild/protobuf/wkt";
import type { Transport } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";

const FILES = ["ingest", "control", "go", "query"].map((name) => `pilotlight/v1/${name}.proto`);
// protoc cannot open Node's end of a pipe as a file, so `cat` stands between them.
const descriptors = execFileSync("sh", ["-c", `protoc --proto_path=../../proto --include_imports --descriptor_set_out=/dev/stdout ${FILES.join(" ")} pprof/pprof.proto | cat`]);
const registry = createFileRegistry(fromBinary(FileDescriptorSetSchema, descriptors));

/** `name` is such as `IngestService/Push`. */
function methodNamed(name: string) {
  const [service = "", rpc] = name.split("/");
  const method = registry.getService(`pilotlight.v1.${service}`)?.methods.find((candidate) => candidate.name === rpc);
  if (!method) throw new Error(`there is no RPC ${name}`);
  return method;
}

export function encodePprof(profile: JsonObject): Uint8Array {
  const schema = registry.getFile("pprof/pprof.proto")?.messages.find(({ name }) => name === "Profile");
  if (!schema) throw new Error("pprof.proto has no Profile");
  return toBinary(schema, fromJson(schema, profile));
}

export class Connection {
  private readonly session: Http2SessionManager;
  private readonly transport: Transport;
  private readonly headers: HeadersInit;

  constructor(url: string, token?: string) {
    this.session = new Http2SessionManager(url);
    this.transport = createGrpcTransport({ baseUrl: url, sessionManager: this.session });
    this.headers = token ? { authorization: `Bearer ${token}` } : {};
  }

  async call(name: string, request: JsonObject): Promise<JsonObject> {
    const method = methodNamed(name) as DescMethodUnary;
    const { message } = await this.transport.unary(method, undefined, undefined, this.headers, fromJson(method.input, request));
    return toJson(method.output, message) as JsonObject;
  }

  async *stream(name: string, requests: AsyncIterable<JsonObject> | JsonObject[]): AsyncGenerator<JsonObject> {
    const method = methodNamed(name) as DescMethodStreaming;
    async function* encoded() {
      for await (const request of requests) yield fromJson(method.input, request);
    }
    const response = await this.transport.stream(method, undefined, undefined, this.headers, encoded());
    for await (const message of response.message) yield toJson(method.output, message) as JsonObject;
  }

  /** Breaks every stream, as the death of a process does. */
  abort() {
    this.session.abort();
  }
}
