// End-to-end tests of the dashboard in Chromium, against a real daemon. Only the model is scripted.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launchBrowser, TestRepo } from "./test-repo.js";

const XSS_PAYLOAD = `<img src=x onerror="window.pwned=1"><script>window.pwned=1</script>`;

const browser = await launchBrowser();
after(() => browser.close());

function createRepo(t, options) {
  const repo = new TestRepo(options);
  t.after(() => repo.cleanUp());
  return repo;
}

/** Opens `url`. The test fails on an uncaught error, a CSP violation or a cross-origin request. */
async function openPage(t, url, options = {}) {
  const page = await browser.newPage(options);
  const errors = [];
  page.setDefaultTimeout(90_000);
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => {
    if (/Content Security/.test(message.text())) errors.push(message.text());
  });
  page.on("request", (request) => {
    if (!request.url().startsWith(new URL(url).origin)) errors.push(request.url());
  });
  t.after(async () => {
    await page.close();
    assert.deepEqual(errors, []);
  });
  await page.goto(url);
  return page;
}

const getLink = (page, name) => page.getByRole("link", { name }).first();
const getButton = (page, name) => page.getByRole("button", { name, exact: true });
const waitForText = (scope, text) => scope.getByText(text).first().waitFor();
const buildPlannedTopic = (title) => `---\ntodos: [{id: work, task: Do it}]\n---\n# ${title}\n`;

test("a chat message results in a landed commit, and its cost is shown", async (t) => {
  const repo = createRepo(t, {
    config: `planning = { approve = true, council = "off" }`,
    agentScript: ({ role, stage, prompt, writeFile }) => {
      const withCost = (reply) => ({ ...reply, cost_usd: 0.25 });
      if (stage === "chat") {
        const topic = { title: "Greet visitors", body: "Write a greeting." };
        return withCost({ reply: "One topic, then.", topics: [topic] });
      }
      if (stage === "question") return withCost({ summary: "The charter names no language." });
      if (role === "planner") {
        const todos = [{ id: "greet", task: "Write greeting.txt" }];
        return withCost({ milestones: [{ title: "Add the greeting", todos }] });
      }
      if (role === "judge") return withCost({ verdict: "pass" });
      if (!prompt.includes("In French.")) return withCost({ question: "In which language?" });
      writeFile("greeting.txt", "Bonjour\n");
      return withCost({ summary: "Greeted in French." });
    },
  });
  const page = await openPage(t, await repo.startDaemon());
  await getLink(page, "Talk to the manager").click();
  await page.getByLabel("Write to the manager").fill("Please greet our visitors.");
  await page.keyboard.press("Control+Enter");
  await waitForText(page, "One topic, then.");
  await waitForText(page, "Write a greeting.");
  assert.equal(
    repo.getTopicStatus("greet-visitors"),
    undefined,
    "an unconfirmed draft must not create a topic",
  );
  await getButton(page, "Commit to origin/main").click();
  await waitForText(page, "Confirmed");

  await getLink(page, "Board").click();
  await getLink(page, "Review the plan").click();
  await waitForText(page.locator(".todos"), "Write greeting.txt");
  // A reload would clear `isSamePage`, so the following changes must arrive as live updates.
  await page.evaluate(() => Object.assign(window, { isSamePage: true }));
  await getButton(page, "Approve the plan").click();
  await waitForText(page.locator(".question"), "In which language?");
  await page.getByLabel("Your answer").fill("In French.");
  await getButton(page, "Answer").click();
  await waitForText(page.locator(".facts .state"), "done");

  const commit = repo.runGit("-C", "../origin.git", "rev-parse", "--short=7", "main");
  assert.equal(repo.runGit("-C", "../origin.git", "show", "main:greeting.txt"), "Bonjour");
  await waitForText(page.locator("#plan"), `landed ${commit}`);
  // Five runs at $0.25: the planner, the todo twice, the manager (for the question) and the judge.
  await waitForText(page.locator("#cost .figure"), "$1.25");
  assert.equal(await page.evaluate(() => window.isSamePage), true);
  await getLink(page, `landed ${commit}`).click();
  await waitForText(page.locator(".diff .added"), "Bonjour");

  await getLink(page, "Metrics").click();
  await waitForText(page.locator(".stat", { hasText: "Spent" }), "$1.50");
  const { topics } = JSON.parse(repo.runOrch("metrics", "--json"));
  assert.deepEqual(
    topics.map((topic) => topic.id),
    ["greet-visitors"],
    "metrics must not list the chat as a topic",
  );
});

test("HTML in a title, a diff and a message is escaped", async (t) => {
  const repo = createRepo(t, {
    files: { ".orch/topics/t.md": buildPlannedTopic(XSS_PAYLOAD) },
    agentScript: async ({ role, prompt, writeFile, waitForSignal }) => {
      const [markup] = prompt.match(/<img.*?<\/script>/);
      if (role === "manager") return { reply: `You said ${markup}` };
      if (role === "judge") return { verdict: "pass" };
      await waitForSignal("go");
      writeFile("page.html", `${markup}\nadmin\u202e nimda\n`);
      return { summary: markup };
    },
  });
  const page = await openPage(t, await repo.startDaemon());
  const assertEscaped = async (selector) => {
    await waitForText(page.locator(selector), XSS_PAYLOAD);
    assert.equal(await page.locator("main img, main script").count(), 0);
    assert.equal(await page.evaluate(() => window.pwned), undefined);
  };
  await assertEscaped(".card");
  await page.locator(".card").click();
  await assertEscaped("h1");
  assert.ok((await page.title()).startsWith(XSS_PAYLOAD));
  await page.getByLabel("Send a message to the topic's agents").fill(XSS_PAYLOAD);
  await getButton(page, "Say").click();
  await assertEscaped("#messages .talk");

  await getLink(page, "Changes").click();
  repo.sendSignal("go");
  await assertEscaped(".diff");
  await waitForText(page.locator(".diff"), "admin\ufffd nimda");

  await getLink(page, "Chat").click();
  await page.getByLabel("Write to the manager").fill(XSS_PAYLOAD);
  await getButton(page, "Send").click();
  await assertEscaped("#conversation li:not(.across)");
  await assertEscaped("#activity");
});

test("a live update preserves typed text, the focus and expanded details", async (t) => {
  const repo = createRepo(t, {
    files: { ".orch/topics/t.md": buildPlannedTopic("Wait") },
    agentScript: ({ waitForSignal }) => waitForSignal("never"),
  });
  const page = await openPage(t, await repo.startDaemon());
  await page.locator(".card").click();
  await waitForText(page.locator("#timeline"), "running");
  await page.getByText("Tasks and results").click();
  const textarea = page.getByLabel("Send a message to the topic's agents");
  await textarea.fill("Half a sent");

  repo.runOrch("say", "t", "From the terminal.");
  await waitForText(page, "From the terminal.");
  repo.runOrch("cancel", "t");
  await getButton(page, "Resume").waitFor();
  await page.keyboard.type("ence");
  assert.equal(await textarea.inputValue(), "Half a sentence");
  assert.ok(await page.locator(".todos").isVisible());

  await repo.stopProcesses();
  await waitForText(page.getByRole("alert"), "orch is not responding");
  await getButton(page, "Say").click();
  assert.equal(
    await textarea.inputValue(),
    "Half a sentence",
    "a failed submission must preserve the text",
  );
});

test("keyboard navigation works in a phone viewport, in dark mode and without a daemon", async (t) => {
  const longTitle = "A-title-with-no-place-to-break-".repeat(6);
  const repo = createRepo(t, {
    files: {
      ".orch/topics/a.md": buildPlannedTopic("First"),
      ".orch/topics/b.md": buildPlannedTopic(longTitle),
    },
    agentScript: () => ({ reply: "Nothing is running." }),
  });
  const url = await repo.startDashboard();
  const page = await openPage(t, url, {
    viewport: { width: 360, height: 700 },
    colorScheme: "dark",
  });
  const pressKeys = async (keys, expectedHeading) => {
    for (const key of keys) await page.keyboard.press(key);
    await page.getByRole("heading", { name: expectedHeading }).first().waitFor();
    await page.waitForLoadState();
    const width = await page.evaluate(() => document.documentElement.scrollWidth);
    assert.equal(width, 360, `page "${expectedHeading}" overflows horizontally`);
  };
  await pressKeys([], "Board");
  await waitForText(page, "orch is not running, so no topic is processed");
  const background = await page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  assert.equal(background, "rgb(15, 16, 20)");

  await pressKeys(["j", "j", "Enter"], longTitle.slice(0, 50));
  await pressKeys(["]"], "No council has run for this topic");
  await pressKeys(["g", "m"], "No metrics for this period");
  await pressKeys(["g", "k"], "Knowledge");
  await pressKeys(["g", "t"], "Topics");
  await pressKeys(["/", "z", "z", "Enter"], "No topic matches");
  await pressKeys(["g", "c"], "What do you want built?");
  await pressKeys(["/", "j", "?", "Control+Enter"], "The manager");
  await waitForText(page.locator(".across"), "j?");
  await waitForText(page, "Nothing is running.");
  await pressKeys(["Escape", "?"], "Keyboard shortcuts");

  await page.goto(new URL(url).origin);
  await waitForText(page, "Invalid or missing dashboard token");
});
