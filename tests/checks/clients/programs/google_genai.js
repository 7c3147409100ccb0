// The `@google/genai` package, with a chat that keeps the history itself.

import { GoogleGenAI } from "@google/genai";
import { model, prompts, run, streams, system, tools } from "./task.js";

const functionDeclarations = tools.map(({ name, description, schema }) => ({
  name,
  description,
  parametersJsonSchema: schema,
}));
const config = { systemInstruction: system, tools: tools.length ? [{ functionDeclarations }] : undefined };
const chat = new GoogleGenAI({}).chats.create({ model, config });

/** @param {import("@google/genai").Part[]} message */
async function send(message) {
  const parts = [];
  for await (const reply of streams ? await chat.sendMessageStream({ message }) : [await chat.sendMessage({ message })]) {
    parts.push(...(reply.candidates?.[0].content?.parts ?? []));
  }
  return parts;
}

for (const prompt of prompts) {
  let parts = await send([{ text: prompt }]);
  for (;;) {
    const calls = parts.flatMap((part) => part.functionCall ?? []);
    if (calls.length === 0) {
      break;
    }
    const results = calls.map(({ id, name = "", args }) => ({ id, name, response: { output: run(name, args) } }));
    parts = await send(results.map((functionResponse) => ({ functionResponse })));
  }
  console.log(parts.map((part) => (part.thought ? "" : part.text)).join(""));
}
