// The page as an operator meets it, in real browsers.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { Fleet } from "./fleet.mjs";
import { DESKTOP, eventually, Gateway, launch, newTab, PHONE } from "./harness.mjs";
import {
  brokenHost,
  brownOut,
  GEMINI,
  GPT,
  longWeek,
  manyRoutes,
  now,
  outage,
  SONNET,
  started,
  threeCauses,
  traffic,
} from "./scenes.mjs";

const MARKUP = `</title></svg><script>document.title=1</script><img src=x onerror=alert(1)>"'&amp;`;

let chromium;
before(async () => {
  chromium = await launch("chromium");
});
after(() => chromium.close());

async function open(context, url, viewport = DESKTOP, browser = chromium) {
  const page = await newTab(browser, viewport);
  context.after(async () => {
    await page.close();
    assert.deepEqual(page.faults, []);
  });
  // On a busy machine, a server's first look at its store can miss the deadline.
  await eventually(url, async () => (await page.goto(url))?.status() !== 503);
  return page;
}

async function start(context, ...scene) {
  const gateway = await Gateway.start(...scene);
  context.after(() => gateway.close());
  return gateway;
}

const tone = (page) => page.$eval(".verdict", (verdict) => verdict.className.split(" ").at(-1));
const texts = (page, selector) => page.$$eval(selector, (found) => found.map((element) => element.textContent));
const query = (page) => Object.fromEntries(new URL(page.url()).searchParams);
const minutes = (page) => (Date.parse(query(page).until) - Date.parse(query(page).since)) / 60_000;

/** What reaches past the right edge of the window, or is cut off by its own box. */
const cutOff = (page) =>
  page.$$eval("main *:not(svg *, input, #brief, #brief *)", (elements) =>
    elements
      .filter((element) => element.checkVisibility())
      .filter((element) => {
        const isClipped =
          getComputedStyle(element).overflowX !== "visible" && element.scrollWidth > element.clientWidth + 1;
        return isClipped || element.getBoundingClientRect().right > document.documentElement.clientWidth;
      })
      .map((element) => element.outerHTML.slice(0, 80)),
  );

/** Stops `serve` under an open page, and starts it again. */
async function outlivesServe(page, gateway) {
  const headline = await page.text("h1");
  await gateway.kill(gateway.server);
  await page.until("#stale", /last view/);
  assert.equal(await page.text("h1"), headline);
  assert.match(await page.title(), /^Stale/);
  await gateway.serve();
  await page.until("#freshness", /^Live/);
  assert.equal(await page.$eval("#stale", (stale) => stale.hidden), true);
}

/** From the newest bar that has errors, down to one minute of them, by keyboard. */
async function reachesErrorsByKeyboard(page) {
  for (let steps = 0; minutes(page) !== 1; steps++) {
    assert.ok(steps < 4, page.url());
    await page.$eval("#chart-errors .bar[tabindex='0']", (bar) => bar.focus());
    await page.keyboard.press("ArrowLeft");
    assert.match(await page.text(".readout"), /server: \d/);
    await page.follow(() => page.keyboard.press("Enter"));
  }
  assert.match(await page.text("#errors"), /\d\d:\d\d:\d\d\s+w[12]\s+\S+\s+claude\s+anthropic\/claude.*\s529\s+server/);
}

describe("an outage", () => {
  let gateway;
  before(async () => {
    gateway = await Gateway.start(outage(), { env: { GWHEALTH_TOKEN: "sesame" } });
  });
  after(() => gateway.close());

  test("is told from the top: what, since when, for whom and why", async (context) => {
    const page = await open(context, gateway.origin);
    assert.equal(page.url(), gateway.url);
    assert.equal(await tone(page), "bad");
    assert.match(await page.text("h1"), /Outage.*claude/);
    assert.match(await page.title(), /Outage.*prod-eu/);
    const banner = await page.text("#verdict");
    for (const fact of [/Route claude lost \d+ requests/, /since \d\d:\d\d/, /\d+ failed calls \(/, /search-team/]) {
      assert.match(banner, fact);
    }
    assert.doesNotMatch(await page.text("#verdict article"), /rate_limit/);
    assert.match(await page.text("#incidents"), /azure\/gpt-4.1 fell back \(rate_limit\).*\s+recovered/);
    assert.equal((await texts(page, "#routes td.name"))[0], "claude");
    assert.match((await texts(page, "#models td.name"))[0], /^anthropic/);
    assert.match(await page.text("#chart-requests .legend"), /unanswered \d+/);
    assert.match(await page.text("#chart-latency .legend"), /p50.*\s+p95/);
  });

  test("keeps its incidents' names and its models' colours in every view", async (context) => {
    const page = await open(context, gateway.url);
    const colour = () =>
      page.$$eval(
        "#chart-models li",
        (items, model) =>
          items
            .find((item) => item.textContent.includes(model))
            .querySelector("rect")
            .getAttribute("fill"),
        GEMINI,
      );
    const [[badge], before] = [await texts(page, "#incidents .badge"), await colour()];
    await page.follow(() => page.click("#incidents .title a"));
    assert.deepEqual([await texts(page, "#incidents .badge"), await colour()], [[badge], before]);
  });

  test("keeps the verdict in sight after a zoom, with links that a finger can hit", async (context) => {
    const page = await open(context, gateway.url, PHONE);
    assert.equal(await page.$eval("#brief", (brief) => brief.checkVisibility()), false);
    assert.ok((await (await page.$("#incidents .title a")).boundingBox()).height >= 44);
    await page.follow(() => page.tap("#incidents .title a"));
    await page.waitForSelector("#brief", { visible: true });
    assert.match(await page.text("#brief"), /Now: Outage/);
    assert.ok(await page.$$eval("nav label input", (fields) => fields.every((it) => it.scrollWidth <= it.clientWidth)));
  });

  test("claims nothing of the future", async (context) => {
    const page = await open(context, gateway.url);
    await page.follow(() => page.click("#verdict .title a"));
    assert.equal(query(page).until, undefined);
    await page.goto(`${gateway.url}?since=1h&until=${Math.round(now()) + 3600}`);
    const ends = await page.$$eval(".bar[href]", (bars) =>
      bars.map((bar) => new URL(bar.getAttribute("href"), location.href).searchParams.get("since")),
    );
    assert.ok(ends.every((since) => Date.parse(since) <= Date.now()));
    assert.match(await page.text(".period"), /to now/);
    await page.goto(`${gateway.url}?since=${Math.round(now()) + 3600}`);
    assert.match(await page.text("#problem"), /in the future/);
  });

  test("opens a view of each route, model and deployment", async (context) => {
    const page = await open(context, gateway.url);
    await page.follow(() => page.click(`#models a[href*="gpt-4.1"]`));
    assert.deepEqual(query(page), { model: GPT });
    assert.equal((await texts(page, "#deployments td.name")).length, 3);
    await page.follow(() => page.click(`#deployments a[href*="west"]`));
    assert.deepEqual(new Set(await texts(page, "#errors [data-label=deployment]")), new Set(["west"]));
    await page.follow(() => page.click(".ranges a"));
    assert.deepEqual(query(page), { since: "1h", model: GPT, deployment: "west" });
    assert.match(await page.text("h1"), /Outage/);
    await page.goto(`${gateway.url}?route=search`);
    assert.deepEqual(await texts(page, "#models td.name"), [GEMINI]);
  });

  test("leads to single errors by keyboard, and by touch", async (context) => {
    await reachesErrorsByKeyboard(await open(context, gateway.url));
    const page = await open(context, `${gateway.url}?since=30m`, PHONE);
    await (await page.$$("#chart-errors .bar")).at(-3).tap();
    assert.deepEqual(query(page), { since: "30m" });
    await page.follow(() => page.tap(".readout a"));
    assert.equal(minutes(page), 1);
    assert.match(await page.text("#errors"), /529/);
    assert.deepEqual(await cutOff(page), []);
  });

  test("keeps what is typed, opened and focused through an update", async (context) => {
    const page = await open(context, gateway.url);
    const day = new Date(Date.now() - 3_600_000).toISOString().slice(0, 10);
    await page.click("#by-time summary");
    await page.type("[name=since]", day);
    await page.update();
    await page.keyboard.press("Tab");
    await page.keyboard.type(day);
    assert.equal(await page.$eval("#by-time", (details) => details.open), true);
    await page.follow(() => page.keyboard.press("Enter"));
    assert.deepEqual(query(page), { since: day, until: day });
    assert.match(await page.text(".period"), new RegExp(`${day} 00:00 to`));
    assert.match(await page.text(".figure"), /^[1-9]/);

    await page.focus("#models td.name a");
    await page.update();
    assert.equal(await page.evaluate(() => document.activeElement.closest("section").id), "models");
  });

  test("reads without its script, and then says that it does not update", async (context) => {
    const page = await open(context, "about:blank", PHONE);
    await page.setJavaScriptEnabled(false);
    await page.goto(gateway.url);
    assert.match(await page.text("#freshness"), /does not update/);
    assert.match(await page.text("h1"), /Outage/);
    assert.deepEqual(await cutOff(page), []);
  });

  test("is saved as one file that is named, dated and whole", async (context) => {
    const file = join(gateway.folder, "report.html");
    gateway.run(["report", "--html", file]);
    const page = await open(context, `file://${file}`, PHONE);
    assert.match(await page.text("header"), /prod-eu\s+one host\s+Report made \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC/);
    assert.match(await page.text("#workers"), /w1[\s\S]*last seen|w1[\s\S]*\d\d:\d\d/);
    assert.deepEqual(await page.$$eval("[href^='?'], [src], link, form:not(.find)", (found) => found.length), 0);
    assert.deepEqual(await cutOff(page), []);
    await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: "dark" }]);
    const background = () => page.$eval("body", (body) => getComputedStyle(body).backgroundColor);
    assert.equal(await background(), "rgb(14, 17, 23)");
    await page.setViewport({ width: 700, height: 1000 });
    await page.emulateMediaType("print");
    assert.deepEqual([await cutOff(page), await background()], [[], "rgb(255, 255, 255)"]);
  });

  test("works behind nginx under a path prefix, with the token as the password", async (context) => {
    const prefix = await gateway.behindNginx("/ops/llm/");
    const page = await open(context, `${prefix.replace("//", "//anyone:sesame@")}health/ui`);
    await page.follow(() => page.click("#routes td.name a"));
    assert.match(page.url(), /\/ops\/llm\/health\/ui\?route=claude#history$/);
    await page.follow(() => page.click("nav button"));
    assert.deepEqual([new URL(page.url()).pathname, query(page).route], ["/ops/llm/health/ui", "claude"]);
    await outlivesServe(page, gateway);
    await page.goto(prefix);
    assert.match(page.url(), /\/ops\/llm\/health\/ui$/);
  });

  test("works in Firefox", async () => {
    const firefox = await launch("firefox");
    try {
      // A remote-controlled Firefox listens on a port, so it needs the token as a proxy would.
      const [page, url] = [await newTab(firefox), gateway.url.replace("//", "//anyone:sesame@")];
      await page.goto(url);
      assert.match(await page.text("h1"), /Outage.*claude/);
      await outlivesServe(page, gateway);
      await reachesErrorsByKeyboard(page);
      await page.setViewport({ width: PHONE.width, height: PHONE.height });
      await page.goto(url);
      assert.deepEqual([await cutOff(page), page.faults], [[], []]);
    } finally {
      await firefox.close();
    }
  });
});

test("a new store says how to begin, and the open page then follows the gateway by itself", async (context) => {
  const gateway = await start(context);
  const page = await open(context, `${gateway.url}?since=2d&until=1d#incident-1`);
  assert.deepEqual([await page.text("h1"), await tone(page)], ["Nothing has reported yet", "neutral"]);
  assert.doesNotMatch(await page.text(), /no_default_model|not_wired/);
  assert.deepEqual(
    (await texts(page, ".command:has(button:not([hidden])) code")).at(-1),
    "my-gateway | gwhealth record",
  );

  gateway.record(traffic({ minutes: 10 }));
  await gateway.startWorkers(now() - 600);
  // No nudge here: the page's own timer must do it, although the period is over and the address has a fragment.
  await eventually("an update", async () => (await tone(page)) === "good");
  assert.match(await page.text("#verdict"), /azure\/gpt-4.1 (\d{4}-\d\d-\d\d )?\d\d:\d\d:\d\d/);
  await outlivesServe(page, gateway);
});

test("the empty page's first line turns it green", async (context) => {
  const page = await open(context, (await start(context)).url);
  assert.match(await page.text("#verdict"), /gwhealth stores/);
  execSync(await page.text(".command code"), { stdio: "pipe" });
  await page.until("h1", /All is well/);
  assert.equal(await tone(page), "good");
});

test("a gateway with no recent answer is not green", async (context) => {
  const gateway = await start(context, traffic({ minutes: 10, end: now() - 6 * 3600 }));
  const page = await open(context, gateway.url);
  assert.deepEqual([await page.text("h1"), await tone(page)], ["No answer for 6h", "neutral"]);
  assert.deepEqual(new Set(await texts(page, "#routes td.state")), new Set(["idle"]));
});

test("a fault that has just ended is told as such, in one zone", async (context) => {
  const fault = ({ modelId, age, dice }) => modelId === GPT && age > 2 && age < 30 && dice < 0.4 && 429;
  const events = traffic({ minutes: 60, fault }).filter((event) => event.status !== 500);
  const gateway = await start(context, events, { env: { TZ: "Asia/Kathmandu" } });
  const page = await open(context, gateway.url);
  assert.match(await page.text("h1"), /Recovering: no failure for \dm/);
  assert.doesNotMatch(await page.text("#verdict"), /UTC(?!\+05:45)/);
});

test("a post-mortem leads with what clients got, and then has each cause, the clients and the cost", async (context) => {
  const gateway = await start(context, threeCauses());
  const page = await open(context, gateway.url);
  assert.match(await page.text("#last-incident"), /lost \d+ requests.*ended .* ago/);
  const file = join(gateway.folder, "report.html");
  gateway.run(["report", "--html", file]);
  await page.goto(`file://${file}`);
  assert.equal(await page.$eval("#history > :first-child", (first) => first.id), "incidents");
  const story = /lost \d+ requests.*Causes.*gpt-4.1.*gemini-3-pro.*Clients\s+search-team.*Cost\s+\$\d/s;
  assert.match(await page.text("#incidents article"), story);
  assert.doesNotMatch(await page.text(), /State now/i);
});

test("a long period has its worst incidents first, and its downtime beside its availability", async (context) => {
  const page = await open(context, `${(await start(context, longWeek())).url}?since=7d`);
  const [worst, next] = await texts(page, "#incidents h3");
  assert.deepEqual([worst, /^Route claude lost/.test(next)], ["No worker was running", true]);
  assert.match(await page.text(".figures"), /Availability.*No worker\s+1h 35m/s);

  // A view that ends in the midst of an incident tells it whole, and mixes in nothing of the present.
  await page.goto(page.url().replace("since=7d", "since=49h&until=2890m"));
  assert.match(await page.text("#incidents"), /Route claude lost.*recovered.*answering again/s);
  assert.doesNotMatch(await page.text("#history"), /State now|still open/i);
});

describe("a fleet with one broken host", () => {
  let fleet;
  let staged;
  before(async () => {
    staged = Math.round(now());
    fleet = await Fleet.start(brokenHost());
  });
  after(() => fleet.close());

  test("lists that host first, and opens a view of each", async (context) => {
    const page = await open(context, fleet.url, PHONE);
    await page.until("#verdict", /8 live workers on 4 hosts/);
    assert.match(await page.text("header"), /the whole fleet/);
    assert.match(await page.text("#hosts tbody tr"), /^pod-c\s+failing/);
    assert.deepEqual(await cutOff(page), []);
    await page.follow(() => page.click("#hosts td.name a"));
    assert.deepEqual(query(page), { host: "pod-c" });
    await page.until("#verdict", /2 live workers/);
    assert.match(await page.text("header"), /host pod-c/);
    assert.equal(await tone(page), "bad");
    await page.goto(`${fleet.url}?host=pod-a`);
    await page.until("h1", /All is well/);
    await page.follow(() => page.click("#scope a"));
    assert.deepEqual(query(page), {});
    const models = (host) => fetch(`${fleet.origin}/health/models?host=${host}`);
    const lost = async (host) =>
      (await (await models(host)).json()).routes.find((it) => it.route === "chat").unanswered;
    assert.ok((await lost("pod-a")) === 0 && (await lost("pod-c")) > 100);
    assert.equal((await models("pod-z")).status, 404);
    assert.match(fleet.hosts[0].run(["routes"]), /P50\s+P95.*COST/);
    assert.match(fleet.hosts[0].run(["report", "--host", "pod-c", "--html", "-"]), /id="scope"[^>]*>host pod-c</);
  });

  test("lists errors that are older than its newest thousand", async (context) => {
    const page = await open(context, `${fleet.url}?since=${staged - 840}&until=${staged - 780}`);
    await page.until("#errors", /pod-c.*401/);
    assert.doesNotMatch(await page.text("#errors"), /not kept/);
  });

  test("says so when PostgreSQL hangs or stops, and never shows the first steps", async (context) => {
    const page = await open(context, `${fleet.url}?host=pod-a`);
    await page.until("h1", /All is well/);
    fleet.hang();
    await page.until("h1", /The fleet cannot be reached/);
    await fleet.stopPostgres();
    await page.goto(fleet.url);
    assert.deepEqual([await page.text("h1"), await texts(page, ".command")], ["The fleet cannot be reached", []]);
  });
});

test("a gateway whose workers are all dead is red, with the last answer and the gap", async (context) => {
  const [gateway, end] = [await start(context), now() - 1200];
  const events = [started("w1", end - 1800), ...traffic({ minutes: 30, end })];
  events.push({ type: "decision", modelId: GPT, timestamp: end }, { type: "stopped", worker: "w1", timestamp: end });
  gateway.record(events);
  const config = join(gateway.folder, "gateway.json");
  const providers = { azure: {} };
  writeFileSync(config, JSON.stringify({ agents: { defaults: { model: GPT } }, models: { providers } }));
  await gateway.kill(gateway.server);
  await gateway.serve("--config", config);
  const page = await open(context, gateway.url);
  assert.deepEqual([await page.text("h1"), await tone(page)], ["The gateway is down", "bad"]);
  assert.ok((await page.text("#verdict")).includes(new Date(end * 1000).toISOString().slice(11, 19)));
  const share = await page.$eval("#chart-requests .plot .gap", (gap) => Number.parseFloat(gap.getAttribute("width")));
  assert.ok(share > 30 && share < 50, `${share}`);

  await gateway.startWorkers();
  await page.until("#verdict", /2 live workers/);
  await gateway.kill(...gateway.workers);
  await page.until("h1", /The gateway is down/);
});

test("a brown-out is one story, and is not called well when it is muted", async (context) => {
  const gateway = await start(context, brownOut());
  const page = await open(context, gateway.url);
  assert.equal(await tone(page), "doubtful");
  assert.equal((await page.$$("article")).length, 1);
  assert.match(await page.text("#verdict article"), /azure\/gpt-4.1[\s\S]*requests to google\/gemini-3-pro/);
  assert.doesNotMatch(await page.text(), /healthy|all is well/i);

  gateway.run(["mute", "--all", "--for", "2h", "--note", MARKUP]);
  await page.until("h1", /muted warning/);
  assert.equal(await tone(page), "neutral");
  assert.match(await page.text("#verdict"), /muted until .*\d\d:\d\d/);
  assert.ok((await texts(page, "#mutes li"))[0].includes(MARKUP));
  assert.notEqual((await texts(page, "#routes td.state"))[0], "ok");
});

test("among 300 models the failing one comes first, and any other can be found", async (context) => {
  const routes = manyRoutes(300);
  const fault = ({ modelId, age }) => modelId === "lab/m217" && age < 30 && 503;
  const gateway = await start(context, traffic({ minutes: 60, perMinute: 200, routes, fault }), { routes });
  const page = await open(context, gateway.url, PHONE);
  assert.equal((await texts(page, "#models td.name"))[0], "lab/m217");
  assert.match(await page.text("#chart-models li"), /lab\/m217/);
  assert.ok((await page.evaluate(() => document.body.scrollHeight)) < 9000);
  await page.type("#find", "lab/m2");
  await page.$eval("#find", (field) => field.addEventListener("blur", () => field.remove()));
  await page.update();
  await page.keyboard.type("99");
  const shown = await page.$$eval("td.name", (names) =>
    names.filter((name) => name.checkVisibility()).map((name) => name.textContent),
  );
  assert.deepEqual([shown, await cutOff(page)], [["lab/m299"], []]);
});

test("names stay text, in the page and in its links", async (context) => {
  const long = `${"w".repeat(190)}\u202e`;
  const routes = { [MARKUP]: { modelId: MARKUP, fallbacks: [long], deployments: [MARKUP, SONNET] } };
  const events = traffic({ minutes: 20, routes, fault: ({ modelId, age }) => modelId === MARKUP && age < 10 && 402 });
  const gateway = await start(context, events, { routes, env: { GWHEALTH_NAME: MARKUP } });
  const page = await open(context, gateway.url, PHONE);
  await page.follow(() => page.click("#deployments td.name a[href*=script]"));
  assert.deepEqual(query(page), { model: MARKUP, deployment: MARKUP });
  const text = await page.text();
  assert.ok(text.includes(`${MARKUP} fell back (billing)`) && text.includes("w\\u{202e}"), text);
  assert.equal(await page.$$eval("script, img, [onerror], [style]", (found) => found.length), 1);
  assert.deepEqual(await cutOff(page), []);
});
