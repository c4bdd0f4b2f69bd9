import { setTimeout as sleep } from "node:timers/promises";

/** Repeats `attempt` until it stops throwing. */
export async function eventually(attempt, seconds = 180) {
  const deadline = Date.now() + seconds * 1000;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(200);
    }
  }
}
