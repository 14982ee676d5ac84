// The real binary in a home of its own, in front of a small provider on loopback.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

/** The bound only ends a hung test; it measures nothing. */
export const PATIENCE = 60_000;

export async function eventually(what, probe) {
  for (const started = Date.now(); Date.now() - started < PATIENCE; await sleep(50)) {
    const found = await probe();
    if (found) return found;
  }
  assert.fail(`never happened: ${what}`);
}

export async function listen(answer) {
  const server = createServer(async (request, response) => answer(request, await text(request), response));
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

export class World {
  environments = new Map();
  root = mkdtempSync(join(tmpdir(), "ifmatch-console-"));
  env = { IFMATCH_HOME: join(this.root, "home"), IFMATCH_PASSPHRASE_FILE: join(this.root, "passphrase") };

  async start() {
    const provider = await listen((...exchange) => this.provide(...exchange));
    writeFileSync(this.env.IFMATCH_PASSPHRASE_FILE, "a passphrase for tests");
    this.run("init");
    this.run(`secret set acme --origin ${provider}`, "acme-key-5f2c91d7");
    const policy = readFileSync(new URL("acme.yaml", import.meta.url), "utf8");
    writeFileSync(join(this.env.IFMATCH_HOME, "policies/acme.yaml"), policy.replace("http://127.0.0.1:1", provider));
    this.run("policy apply");
    const builder = this.run("agent add builder --allow * --sessions auto");
    this.tokens = { builder, asker: this.run("agent add asker --allow acme.*") };
    for (const name of ["oncall", "lead"]) this.tokens[name] = this.run(`approver add ${name}`);

    const free = "127.0.0.1:0";
    this.server = spawn(process.env.IFMATCH_BIN, ["serve", "--listen", free, "--operator-listen", free], { env: this.env });
    let log = "";
    this.server.stderr.on("data", (chunk) => (log += chunk));
    [, this.url, this.console] = await eventually("the server listens", () => /agents: (\S+) +approvers: (\S+)\s/.exec(log));
    this.session = (await this.agent("/v1/sessions", {}, builder)).token;
  }

  stop() {
    this.server?.kill("SIGKILL");
    rmSync(this.root, { recursive: true, maxRetries: 5 });
  }

  provide(request, body, response) {
    const [, , account, , id] = request.url.split("/");
    const it = id ? this.environments.get(id) : { kind: "account", id: account, name: "Blue Team" };
    if (!it) return response.writeHead(404).end();
    if (request.method !== "GET" && it.hangsUp) return response.destroy();
    if (request.method === "DELETE") this.environments.delete(id);
    if (request.method === "PATCH") Object.assign(it, JSON.parse(body));
    response.writeHead(200, { "content-type": "application/json", etag: '"v42"' }).end(JSON.stringify(it));
  }

  run(words, input = "") {
    return execFileSync(process.env.IFMATCH_BIN, words.split(" "), { env: this.env, input, stdio: "pipe" }).toString().trim();
  }

  audit() {
    return this.run("audit show --json").split("\n").map((line) => JSON.parse(line));
  }

  async agent(path, body, token = this.session) {
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    return (await fetch(this.url + path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) })).json();
  }

  /** Adds an environment, and gives its id. */
  add(name, more = {}) {
    const id = `env_${(0x7d3a + (this.added = (this.added ?? -1) + 1)).toString(16)}`;
    this.environments.set(id, { kind: "environment", id, name, account: "acct_blue", size: "small", holds: [], ...more });
    return id;
  }

  /** Gives the card, with a function that confirms it. */
  async propose(action, args, reason) {
    const call = (confirm) =>
      this.agent(`/v1/operations/acme.${action}`, { args: { account_id: "acct_blue", ...args }, reason, confirm });
    const card = await call();
    assert.equal(card.status, "confirmation_required", JSON.stringify(card));
    return { ...card, confirm: () => call(card.confirm) };
  }
}
