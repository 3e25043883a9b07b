// Runs scripted agents on a sample shop project, and takes a screenshot of every dashboard page
// in three variants: light, dark and phone.
//
//     npm run screenshots -- OUTPUT_DIRECTORY [--stay]
//
// docs/dashboard.png is board-light.png with the footer cropped. With --stay, the dashboard keeps
// running until SIGINT.

import { join } from "node:path";
import { launchBrowser, TestRepo, waitUntil } from "./test-repo.js";

async function agentScript({
  role,
  topic,
  todo,
  persona,
  stage,
  prompt,
  checkToolCall,
  writeFile,
  waitForSignal,
  sleep,
}) {
  const baseCostUsd = { todo: 0.31, planner: 0.14, judge: 0.06 }[role] ?? 0.04;
  const scale = 1 + (prompt.length % 9) / 10;
  const tokens = {
    input: Math.round(baseCostUsd * scale * 210_000),
    output: Math.round(baseCostUsd * scale * 9000),
  };
  const buildReply = (fields) => ({ ...fields, cost_usd: baseCostUsd * scale, tokens });
  const buildTodo = (id, text, after = []) => ({ id, task: text, files: [`src/${id}.js`], after });
  await sleep(baseCostUsd * scale * 4000);

  if (role === "judge") {
    if (topic === "retry-webhooks") await waitForSignal("never");
    return buildReply({ verdict: "pass" });
  }
  if (role === "synthesizer")
    return buildReply({
      verdict: "failed",
      reason: "The provider's sandbox refuses every request, so the client cannot be tested.",
    });
  if (stage === "chat") {
    const topic = {
      title: "Refund part of an order",
      body: "Support can refund single lines. Stock goes back on the shelf.",
      priority: 2,
    };
    return buildReply({
      reply:
        "That is one topic. I put it ahead of the gift cards, since support asks for it daily.",
      topics: [topic],
    });
  }
  if (stage === "question")
    return buildReply({ summary: "The charter says nothing of tax on shipping" });
  if (todo === "shipping")
    return buildReply({
      question: "Is shipping taxed at the rate of the goods, or at the standard rate?",
    });
  if (stage === "seating") return buildReply({ seats: ["dev", "security"] });
  if (stage === "opinion") {
    const [title, content, constraint] =
      persona === "security"
        ? [
            "Risks",
            "An export holds every customer's address. A cell that starts with `=` runs as a formula.",
            "Escape cells that start with = + - or @.",
          ]
        : [
            "Design",
            "Stream rows from the existing `orders` query, so that memory stays flat.",
            "No new dependency.",
          ];
    return buildReply({ sections: [{ title, content }], constraints: [constraint], concerns: [] });
  }
  const spec = "Admins download their orders as CSV from `/orders.csv`. Rows are streamed.";
  if (stage === "synthesis") {
    const description = "Whether the download link may work without a session.";
    return buildReply({ spec, conflicts: [{ role_a: "security", role_b: "dev", description }] });
  }
  if (stage === "debate") {
    return prompt.includes("signed link") || persona === "dev"
      ? buildReply({
          status: "satisfied",
          reason: "A signed link that lasts an hour still lets it be mailed.",
        })
      : buildReply({
          status: "blocked",
          reason: "A link with no session leaks through mail and logs.",
          fix: "Sign it, and let it expire.",
        });
  }
  if (stage === "closing") return buildReply({ spec });
  if (stage === "review") return buildReply({ blocking: [], concerns: [] });
  if (role === "planner") {
    if (topic === "gift-cards") await waitForSignal("never");
    const streamingTodos = [
      buildTodo("query", "Page through the orders"),
      buildTodo("escape", "Write rows as safe CSV"),
      buildTodo("route", "Serve `/orders.csv`", ["query", "escape"]),
    ];
    const adminTodos = [
      buildTodo("sign", "Sign and expire links"),
      buildTodo("button", "Add the Export button", ["sign"]),
      buildTodo("mail", "Mail large exports", ["sign"]),
      buildTodo("guide", "Describe it in the guide", ["button", "mail"]),
    ];
    const lockoutTodos = [
      buildTodo("counter", "Count failures by account"),
      buildTodo("lock", "Lock for 15 minutes after five", ["counter"]),
    ];
    const milestones =
      topic === "csv-export"
        ? [
            { title: "Stream orders as CSV", todos: streamingTodos },
            { title: "Offer the export in the admin", todos: adminTodos },
          ]
        : [
            {
              title: "Lock an account after five failures",
              acceptance: ["The sixth try gets a 429."],
              todos: lockoutTodos,
            },
          ];
    return buildReply({ milestones });
  }

  const filePath = `src/${todo === "repair" ? "escape" : todo}.js`;
  checkToolCall("Read", { file_path: "README.md" });
  checkToolCall("Grep", { pattern: "orders", path: "src" });
  if (topic === "stripe-v3") throw new Error("the provider's sandbox answered 403");
  if (todo === "mail" || todo === "index") await waitForSignal("never");
  if (todo === "query") {
    checkToolCall("Write", { file_path: filePath, content: "console.log(rows);\n" });
  }
  const defect = todo === "escape" ? "  // quotes are not doubled\n" : "";
  const content = `export function ${todo}(rows) {\n${defect}  return rows.filter((row) => row.isPaid);\n}\n`;
  if (topic === "drop-legacy")
    writeFile("migrations/0042_drop_legacy.sql", "DROP TABLE legacy_carts;\n");
  if (checkToolCall("Write", { file_path: filePath, content })) writeFile(filePath, content);
  const deviations =
    todo === "route" ? ["Dates are in UTC, since the shop has no time zone setting."] : [];
  return buildReply({ summary: `Wrote \`${filePath}\` and its tests.`, deviations });
}

const buildPlannedTopic = (title, todo, frontMatter = "") =>
  `---\n${frontMatter}\ntodos: [{id: ${todo}, task: "${title}"}]\n---\n# ${title}\n`;
const buildTopicFiles = (files) =>
  Object.fromEntries(Object.entries(files).map(([id, text]) => [`.orch/topics/${id}.md`, text]));

const [outputDirectory, keepRunning] = process.argv.slice(2);
const repo = new TestRepo({
  agentScript,
  config: `
    watch = { topics = 6, agents = 4 }
    planning = { approve = true, council = "off" }
    agent.model = "sonnet"
    agent.roles.planner.model = "opus"`,
  files: {
    "README.md": "# Shop\n\nOrders are paid through Stripe, and kept for seven years.\n",
    "src/orders.js": "export const orders = [];\n",
    "check.sh": `sleep 1; echo 'ok 1 - orders are listed'
      if grep -rq 'not doubled' src; then echo 'not ok 2 - a quote in a name is doubled'; exit 1; fi\n`,
    ".orch/rules/shop.toml": `
      forbid = [{ id = "no-console", paths = ["src/**"], pattern = 'console\\.log', message = "Use the logger." }]
      protect = [{ id = "migrations", paths = ["migrations/**"] }]`,
    ...buildTopicFiles({
      "shipping-tax": buildPlannedTopic("Charge VAT on shipping", "shipping"),
      "vat-rounding": buildPlannedTopic("Round VAT per line", "vat"),
      "empty-cart": buildPlannedTopic("Keep the cart after sign-in", "cart"),
      "order-search": buildPlannedTopic("Search orders by email", "search"),
      "stripe-v3": buildPlannedTopic("Move to Stripe's v3 API", "stripe"),
      "drop-legacy": buildPlannedTopic("Drop the legacy carts table", "carts"),
      "login-limit":
        "# Limit failed sign-ins\n\nFive wrong passwords should lock an account for a while.\n",
      "csv-export":
        "---\ncouncil: full\n---\n# Export orders as CSV\n\nAccountants want a month's orders in a spreadsheet. Large shops have 200,000 of them.\n",
    }),
  },
});
async function approveTopics(...ids) {
  for (const id of ids) {
    await repo.waitForState(id, "waiting");
    repo.runOrch("approve", id);
  }
}

const browser = await launchBrowser();
try {
  const url = new URL(await repo.startDaemon());
  await approveTopics(
    "vat-rounding",
    "shipping-tax",
    "empty-cart",
    "order-search",
    "stripe-v3",
    "drop-legacy",
    "csv-export",
  );
  await waitUntil("csv-export to finish 2 of 4 todos", () =>
    /2 of 4 todos/.test(repo.getTopicStatus("csv-export").reason),
  );
  repo.pushFiles(
    buildTopicFiles({
      "gift-cards": "# Sell gift cards\n",
      "retry-webhooks": buildPlannedTopic("Retry failed webhooks", "webhooks"),
      "slow-list": buildPlannedTopic("Speed up the order list", "index"),
      "xlsx-export": buildPlannedTopic("Export orders for Excel", "xlsx", "after: [csv-export]"),
    }),
  );
  await approveTopics("slow-list", "retry-webhooks");
  await repo.waitForState("retry-webhooks", "verifying");

  repo.runOrch("say", "csv-export", "Name the file after the month.");
  repo.runOrch("chat", "Support keeps asking for partial refunds. Can we do that next?");

  const pagePaths = {
    board: "/",
    topics: "/topics",
    topic: "/topics/csv-export",
    debate: "/topics/csv-export?tab=debate",
    calls: "/topics/csv-export?tab=calls",
    changes: "/topics/csv-export?tab=changes",
    checks: "/topics/csv-export?tab=checks",
    log: "/topics/csv-export?tab=log",
    plan: "/topics/login-limit",
    diff: "/topics/drop-legacy",
    failed: "/topics/stripe-v3",
    question: "/topics/shipping-tax",
    chat: "/chat",
    knowledge: "/knowledge?q=orders",
    metrics: "/charts",
  };
  const desktopViewport = { width: 1280, height: 760 };
  const variants = {
    light: { viewport: desktopViewport },
    dark: { viewport: desktopViewport, colorScheme: "dark" },
    phone: { viewport: { width: 390, height: 800 } },
  };
  for (const [variant, options] of Object.entries(variants)) {
    const page = await browser.newPage({ ...options, reducedMotion: "reduce" });
    for (const [name, path] of Object.entries(pagePaths)) {
      const pageUrl = new URL(path, url);
      pageUrl.searchParams.set("token", url.searchParams.get("token"));
      await page.goto(pageUrl.href);
      await page.screenshot({
        path: join(outputDirectory, `${name}-${variant}.png`),
        fullPage: true,
      });
    }
    await page.close();
  }
  if (keepRunning) {
    console.log(url.href);
    await new Promise((resolve) => process.once("SIGINT", resolve));
  }
} finally {
  await browser.close();
  await repo.cleanUp();
}
