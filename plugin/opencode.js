// amp as a plugin for opencode: the skills, the MCP server, and waking an idle session.

import { spawn } from "node:child_process";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

const PROGRAM = "amp-chat"; // other programs are called amp too
const WAKE_STATUS = 2;

// The terminal interface runs plugins in a worker. `opencode run` ends with its turn.
const canWake = /tui[\\/]worker/.test(process.argv[1]);

export const amp = async ({ client }) => {
  const speakers = new Map(); // by session: a prompt that names none goes to the default agent

  async function wake(session, result) {
    const waiter = spawn(PROGRAM, ["wake", "--hook"], { stdio: ["pipe", "ignore", "pipe"] });
    const ended = new Promise((resolve) => waiter.on("close", resolve).on("error", resolve));
    waiter.stdin.end(JSON.stringify({ tool_response: JSON.stringify(result) }));
    const [sentence, status] = await Promise.all([text(waiter.stderr), ended]);
    if (status !== WAKE_STATUS) return;
    await client.session.promptAsync({
      path: { id: session },
      body: { ...speakers.get(session), parts: [{ type: "text", text: sentence.trim() }] },
    });
  }

  return {
    async config(config) {
      const command = [PROGRAM, "mcp", ...(canWake ? ["--wake", "opencode"] : [])];
      (config.mcp ??= {}).amp ??= { type: "local", command };
      ((config.skills ??= {}).paths ??= []).push(fileURLToPath(new URL("../skills", import.meta.url)));
    },

    async "chat.message"({ sessionID }, { message }) {
      speakers.set(sessionID, { agent: message.agent, model: message.model });
    },

    async "tool.execute.after"({ tool, sessionID }, output) {
      const result = output?.structuredContent;
      if (tool.startsWith("amp_") && result?.wake) wake(sessionID, result).catch(console.error);
    },
  };
};
