/** An OpenAPI document, and calls whose answers are held to it. */

import { expect } from "@playwright/test";
import { Ajv2020 } from "ajv/dist/2020.js";
import addFormats from "ajv-formats";

export interface Schema {
  $ref?: string;
  type?: string | string[];
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  items?: Schema;
  oneOf?: Schema[];
  anyOf?: Schema[];
  enum?: string[];
  default?: string | number | boolean;
  minimum?: number;
  maximum?: number;
  maxItems?: number;
}

type Content = Record<string, { schema?: Schema } | undefined>;
type Security = { token?: string[] }[];

interface Operation {
  operationId: string;
  security?: Security;
  parameters?: { $ref?: string; name: string; required?: boolean; schema: Schema }[];
  requestBody?: { $ref?: string; content: Content };
  responses: Record<string, { $ref?: string; content: Content } | undefined>;
}

export interface Document {
  paths: Record<string, Record<string, Operation>>;
}

export type Route = Operation & { method: string; path: string };
export type Query = Record<string, string | string[]>;

export interface Call {
  query?: Query;
  /** An object is sent as JSON. */
  body?: string | object;
  headers?: Record<string, string>;
}

export class Description {
  readonly routes: Route[];
  /** The described fields that no answer has had yet. */
  readonly unseen = new Map<Schema, string>();
  private readonly ajv = addFormats(new Ajv2020({ strict: true, strictRequired: false, strictTypes: false, allErrors: true }));
  private readonly validators = new Map<Schema, ReturnType<Ajv2020["compile"]>>();
  private readonly fields: Schema[] = [];

  constructor(readonly document: Document) {
    this.routes = Object.entries(document.paths).flatMap(([path, methods]) =>
      Object.entries(methods).map(([method, operation]) => ({ ...operation, method: method.toUpperCase(), path })),
    );
    this.ajv.addKeyword({ keyword: "field", validate: (index: number) => (this.unseen.delete(this.fields[index] ?? {}), true) });
  }

  resolve<T extends { $ref?: string }>(item: T): T {
    const step = (inside: unknown, key: string) => (inside as Record<string, unknown>)[key];
    return item.$ref ? (item.$ref.split("/").slice(1).reduce(step, this.document) as T) : item;
  }

  /** Fails unless the status, the media type and every field of the answer are described. */
  async call(base: string, route: Route, { query = {}, body, headers }: Call) {
    const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
    const url = `${base}${route.path}?${new URLSearchParams(pairs).toString()}`;
    const isJson = typeof body === "object";
    const response = await fetch(url, {
      method: route.method,
      headers: { ...headers, ...(isJson && { "content-type": "application/json" }) },
      body: isJson ? JSON.stringify(body) : body,
    });
    const [status, text] = [response.status, await response.text()];
    const mediaType = response.headers.get("content-type")?.split(";")[0] ?? "none";
    const described = route.responses[status];
    const content = described && this.resolve(described).content[mediaType];
    const what = `${route.method} ${url} gave ${status} as ${mediaType}: ${text.slice(0, 500)}`;
    if (!content) throw new Error(`${what}, which is not described`);
    for (const json of mediaType === "application/x-ndjson" ? text.trimEnd().split("\n") : [text]) {
      const problems = content.schema && this.problems(content.schema, JSON.parse(json));
      if (problems) expect(problems, what).toBeNull();
    }
    return { status, text, what };
  }

  /** `null` if the value fits. */
  problems(schema: Schema, value: unknown) {
    const validate = this.validators.get(schema) ?? this.ajv.compile(this.closed(schema));
    this.validators.set(schema, validate);
    return validate(value) ? null : validate.errors;
  }

  /** The document lets answers gain fields. This copy of a schema takes only those that it names. */
  private closed(schema: Schema): object {
    return { ...this.inlined(schema), unevaluatedProperties: false };
  }

  private inlined(reference: Schema): object {
    const { properties, additionalProperties, items, anyOf, oneOf, ...rest } = this.resolve(reference);
    const field = ([name, schema]: [string, Schema]) => {
      if (!this.fields.includes(schema)) {
        this.fields.push(schema);
        this.unseen.set(schema, name);
      }
      return [name, { ...this.closed(schema), field: this.fields.indexOf(schema) }] as const;
    };
    return {
      ...rest,
      ...(properties && { properties: Object.fromEntries(Object.entries(properties).map(field)) }),
      ...(typeof additionalProperties === "object" && { additionalProperties: this.closed(additionalProperties) }),
      ...(items && { items: this.closed(items) }),
      ...(anyOf && { anyOf: anyOf.map((choice) => this.closed(choice)) }),
      ...(oneOf && { oneOf: oneOf.map((choice) => this.closed(choice)) }),
    };
  }
}
