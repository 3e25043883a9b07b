// A `command` backend agent. It calls the TestRepo's `agentScript` and prints the reply as JSON.

import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const rootDirectory = process.argv[2];
const { env } = process;

/** Submits a tool call to the gate, and returns whether it is allowed. */
function checkToolCall(toolName, toolInput) {
  const input = JSON.stringify({ cwd: process.cwd(), tool_name: toolName, tool_input: toolInput });
  const output = execFileSync(env.ORCH_BIN, ["hook", "pre-tool-use"], { input });
  return JSON.parse(output).hookSpecificOutput.permissionDecision === "allow";
}

function writeFile(path, content) {
  fs.mkdirSync(dirname(path), { recursive: true });
  fs.writeFileSync(path, content);
}

async function waitForSignal(name) {
  while (!fs.existsSync(join(rootDirectory, "signals", name))) await sleep(50);
}

const { default: agentScript } = await import(join(rootDirectory, "agent-script.mjs"));
const reply = await agentScript({
  role: env.ORCH_ROLE,
  topic: env.ORCH_TOPIC,
  todo: env.ORCH_TODO,
  persona: env.ORCH_PERSONA,
  stage: env.ORCH_STAGE,
  prompt: fs.readFileSync(0, "utf8"),
  checkToolCall,
  writeFile,
  waitForSignal,
  sleep,
});
console.log(JSON.stringify(reply ?? {}));
