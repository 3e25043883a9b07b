// Helper for benches/dashboard.py. Opens the board at URL and, until stdin is closed, prints the
// timestamp of each frame in which the number of queued or failed topics changed.
//
//     node changes.js URL

import { once } from "node:events";
import { launchBrowser } from "./test-repo.js";

const browser = await launchBrowser();
const page = await browser.newPage();
await page.exposeFunction("reportFrame", (timestamp) => console.log(timestamp));
await page.goto(process.argv[2]);
await page.evaluate(() => {
  const readCounts = () =>
    [...document.querySelectorAll("h2 .count")].map((count) => count.textContent).join();
  let previousCounts = readCounts();
  new MutationObserver(() => {
    if (readCounts() !== previousCounts)
      requestAnimationFrame(() => window.reportFrame(Date.now()));
    previousCounts = readCounts();
  }).observe(document.body, { subtree: true, childList: true, characterData: true });
});
console.log("ready");
await once(process.stdin.resume(), "end");
await browser.close();
