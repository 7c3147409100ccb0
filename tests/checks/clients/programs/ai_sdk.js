// The AI SDK, on each of the APIs.

import { bedrock } from "@ai-sdk/amazon-bedrock";
import { anthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { openai } from "@ai-sdk/openai";
import { generateText, jsonSchema, stepCountIs, streamText, tool } from "ai";
import { model, options, prompts, run, streams, system, tools } from "./task.js";

const gemini = createGoogleGenerativeAI({
  baseURL: `${process.env.GOOGLE_GEMINI_BASE_URL}/v1beta`,
  apiKey: process.env.GEMINI_API_KEY,
});
/** @type {Record<string, (model: string) => import("ai").LanguageModel>} */
const providers = { messages: anthropic, chat: openai.chat, responses: openai.responses, converse: bedrock, gemini };
const provider = providers[options[0]];
const offered = tools.map(({ name, description, schema }) => [
  name,
  tool({ description, inputSchema: jsonSchema(schema), execute: (input) => run(name, input) }),
]);

/** @type {import("ai").ModelMessage[]} */
const messages = [];
for (const prompt of prompts) {
  messages.push({ role: "user", content: prompt });
  const result = await (streams ? streamText : generateText)({
    model: provider(model),
    system,
    messages,
    tools: Object.fromEntries(offered),
    stopWhen: stepCountIs(8),
    maxRetries: 0,
    // With stored responses, which are its default, it sends an `item_reference` in place of an item.
    providerOptions: { openai: { store: options.includes("references") } },
  });
  for await (const part of "fullStream" in result ? result.fullStream : []) {
    if (part.type === "error") {
      throw part.error;
    }
  }
  console.log(JSON.stringify(await result.text));
  messages.push(...(await result.response).messages);
}
