// The `@anthropic-ai/sdk` package: a hand-written loop, or its tool runner.

import Anthropic from "@anthropic-ai/sdk";
import { betaTool } from "@anthropic-ai/sdk/helpers/beta/json-schema";
import { model, options, prompts, run, streams, system, tools } from "./task.js";

const client = new Anthropic({ maxRetries: 0 });
const settings = { model, system, max_tokens: 2000 };

async function loop() {
  /** @type {Anthropic.MessageParam[]} */
  const messages = [];
  const offered = tools.map(({ name, description, schema }) => ({ name, description, input_schema: schema }));
  const request = { ...settings, tools: offered, messages };
  for (const prompt of prompts) {
    messages.push({ role: "user", content: prompt });
    for (;;) {
      const reply = await (streams ? client.messages.stream(request).finalMessage() : client.messages.create(request));
      messages.push({ role: "assistant", content: reply.content });
      if (reply.stop_reason !== "tool_use") {
        console.log(JSON.stringify(reply.content.at(-1)));
        break;
      }
      const calls = reply.content.filter((block) => block.type === "tool_use");
      messages.push({
        role: "user",
        content: calls.map(({ id, name, input }) => ({ type: "tool_result", tool_use_id: id, content: run(name, input) })),
      });
    }
  }
}

async function runner() {
  /** @type {Anthropic.Beta.BetaMessageParam[]} */
  let messages = [];
  const offered = tools.map(({ name, description, schema }) =>
    betaTool({ name, description, inputSchema: schema, run: (input) => run(name, input) }),
  );
  for (const prompt of prompts) {
    messages.push({ role: "user", content: prompt });
    const turns = client.beta.messages.toolRunner({ ...settings, tools: offered, messages, stream: streams });
    console.log(JSON.stringify((await turns.runUntilDone()).content.at(-1)));
    messages = [...turns.params.messages];
  }
}

await (options.includes("runner") ? runner() : loop());
