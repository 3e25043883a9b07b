// Test harness: a checkout, its remote, a scripted agent and a browser, isolated from the host.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

const ORCH_BINARY = resolve(process.env.ORCH_TEST_BINARY ?? "../../target/debug/orch");
/** The only programs on orch's PATH, so that it cannot find a real agent client. */
const ALLOWED_PROGRAMS = ["git", "sh", "cat", "grep", "sleep"];
const WAIT_TIMEOUT_MS = 120_000;

const findProgram = (name) =>
  execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).trim();

export function launchBrowser() {
  return chromium.launch({
    executablePath: process.env.CHROMIUM ?? findProgram("chromium"),
    handleSIGINT: false,
    args: ["--disable-gpu", "--disable-quic", "--disable-background-networking"],
  });
}

export async function waitUntil(description, predicate) {
  const deadline = Date.now() + WAIT_TIMEOUT_MS;
  while (!predicate()) {
    if (Date.now() > deadline) {
      throw new Error(`timed out after ${WAIT_TIMEOUT_MS} ms waiting for ${description}`);
    }
    await sleep(100);
  }
}

export class TestRepo {
  #processes = [];

  /**
   * `agentScript` implements the agent. It is serialized and runs in a separate process, so it can
   * use only the argument that agent.js passes to it.
   */
  constructor({ agentScript, config = "", files = {} }) {
    this.root = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "orch-browser-")));
    this.checkout = this.resolvePath("shop");
    for (const directory of ["shop", "home", "bin", "signals"])
      fs.mkdirSync(this.resolvePath(directory));
    for (const program of ALLOWED_PROGRAMS)
      fs.symlinkSync(findProgram(program), this.resolvePath("bin", program));
    this.env = {
      HOME: this.resolvePath("home"),
      PATH: this.resolvePath("bin"),
      GIT_CONFIG_NOSYSTEM: "1",
      TZ: "UTC",
    };
    fs.writeFileSync(
      this.resolvePath("home/.gitconfig"),
      "[user]\nname = Tester\nemail = t@example.com\n",
    );
    fs.writeFileSync(this.resolvePath("agent-script.mjs"), `export default ${agentScript}`);

    const agentCommand = [
      process.execPath,
      new URL("agent.js", import.meta.url).pathname,
      this.root,
    ];
    this.runGit("init", "--bare", "--initial-branch=main", "../origin.git");
    this.runGit("init", "--initial-branch=main");
    this.runGit("remote", "add", "origin", "../origin.git");
    this.pushFiles({
      ".orch/config.toml": `
        web.port = 0
        context.embeddings = false
        agent.backend = "command"
        agent.command = ${JSON.stringify(agentCommand)}
        workspace.writable = [${JSON.stringify(this.resolvePath("signals"))}]
        check = [{ name = "test", run = "sh check.sh" }]
        ${config}`,
      "check.sh": "echo ok\n",
      ...files,
    });
  }

  resolvePath(...parts) {
    return join(this.root, ...parts);
  }

  #runCommand(program, args) {
    return execFileSync(program, args, {
      cwd: this.checkout,
      env: this.env,
      encoding: "utf8",
      stdio: "pipe",
    });
  }

  runGit(...args) {
    return this.#runCommand("git", args).trim();
  }

  runOrch(...args) {
    return this.#runCommand(ORCH_BINARY, args).trim();
  }

  pushFiles(files) {
    if (this.runGit("ls-remote", "origin", "main"))
      this.runGit("pull", "--rebase", "origin", "main");
    for (const [name, text] of Object.entries(files)) {
      fs.mkdirSync(dirname(join(this.checkout, name)), { recursive: true });
      fs.writeFileSync(join(this.checkout, name), text);
    }
    this.runGit("add", "--all");
    this.runGit("commit", "--message", "A change by a person");
    this.runGit("push", "--set-upstream", "origin", "main");
  }

  getTopicStatus(id) {
    return JSON.parse(this.runOrch("status", "--json")).topics.find((topic) => topic.id === id);
  }

  waitForState(id, state) {
    return waitUntil(`${id} to be ${state}`, () => {
      const status = this.getTopicStatus(id);
      if (status?.state === "failed" && state !== "failed")
        throw new Error(`topic ${id} failed: ${status.reason}`);
      return status?.state === state;
    });
  }

  /** Unblocks the agent's `waitForSignal(name)`. */
  sendSignal(name) {
    fs.writeFileSync(this.resolvePath("signals", name), "");
  }

  async #spawnOrch(args, readyPattern) {
    const child = spawn(ORCH_BINARY, args, { cwd: this.checkout, env: this.env });
    this.#processes.push(child);
    let output = "";
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (chunk) => {
        output += chunk;
      });
    }
    await waitUntil(
      `orch ${args} to start`,
      () => readyPattern.test(output) || child.exitCode !== null,
    );
    return (output.match(readyPattern) ?? []).at(0) ?? Promise.reject(new Error(output));
  }

  /** Starts the daemon, and returns its dashboard URL. */
  async startDaemon() {
    await this.#spawnOrch(["watch"], /dashboard: /);
    return this.runOrch("ui");
  }

  /** Starts the dashboard without a daemon, and returns its URL. */
  startDashboard() {
    return this.#spawnOrch(["ui"], /http\S+(?=\n)/);
  }

  async stopProcesses() {
    for (const child of this.#processes.splice(0)) {
      if (child.kill()) await once(child, "exit");
    }
  }

  async cleanUp() {
    await this.stopProcesses();
    fs.rmSync(this.root, { recursive: true, force: true, maxRetries: 5 });
  }
}
