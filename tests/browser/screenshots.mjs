// Takes pictures of the page in each scene, for a look at its design: node screenshots.mjs FOLDER [SCENE…]

import { resolve } from "node:path";
import { Fleet } from "./fleet.mjs";
import { DESKTOP, eventually, Gateway, launch, newTab, PHONE } from "./harness.mjs";
import { brokenHost, brownOut, healthy, longWeek, outage, threeCauses } from "./scenes.mjs";

const [folder, ...names] = process.argv.slice(2);

const at = (query) => (gateway) => gateway.url + query;
function saved(gateway) {
  const file = resolve(folder, "report.html");
  gateway.run(["report", "--html", file]);
  return `file://${file}`;
}

/** How to start each scene, and the addresses of its views. */
const SCENES = {
  empty: [() => Gateway.start(), { now: at("") }],
  healthy: [() => Gateway.start(healthy()), { now: at("") }],
  brownOut: [() => Gateway.start(brownOut()), { now: at("") }],
  outage: [() => Gateway.start(outage()), { now: at("") }],
  threeCauses: [() => Gateway.start(threeCauses()), { now: at(""), saved }],
  longWeek: [() => Gateway.start(longWeek()), { week: at("?since=7d"), past: at("?since=50h&until=47h#history") }],
  fleet: [
    () => Fleet.start(brokenHost()),
    { now: at(""), host: at("?host=pod-c"), errors: at("?since=14m&until=13m") },
  ],
};

/** The top of the page, as in docs/outage.png. */
async function pictureForTheManual(gateway) {
  const page = await newTab(browser, { width: 1100, height: 900 });
  await page.goto(gateway.url);
  const { y, height } = await (await page.$("#models")).boundingBox();
  await page.screenshot({ path: `${folder}/outage.png`, clip: { x: 0, y: 0, width: 1100, height: y + height + 12 } });
  await page.close();
}

const browser = await launch("chromium");
for (const name of names.length > 0 ? names : Object.keys(SCENES)) {
  const [start, views] = SCENES[name];
  const gateway = await start();
  for (const [view, address] of Object.entries(views)) {
    for (const [device, viewport] of Object.entries({ desktop: DESKTOP, phone: PHONE })) {
      const page = await newTab(browser, viewport);
      await eventually(name, async () => (await page.goto(address(gateway)))?.status() !== 503);
      for (const value of ["light", "dark"]) {
        await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value }]);
        await page.screenshot({ path: `${folder}/${name}-${view}-${device}-${value}.png`, fullPage: true });
      }
      await page.close();
    }
  }
  if (name === "outage") await pictureForTheManual(gateway);
  await gateway.close();
}
await browser.close();
