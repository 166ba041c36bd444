// Logging in and out. A login ends in a reload, which leaves nothing of the owner's in the page.

import { get, getPatiently, post, sleep } from "./api.js";
import { $, onSubmit, showProblem } from "./dom.js";
import { inBrowser } from "./storage.js";

const CHECK_MS = 2000;

// All tabs share one cookie, so each tells the others when it changes.
const tabs = new BroadcastChannel("login");

const whoIsIn = () => getPatiently("/users/me", undefined, { quick: true });

/** Return the owner's name, after showing the form if nobody is logged in. */
export async function logIn() {
  const { username } = await whoIsIn().catch(askForPassword);
  inBrowser.loggedIn = "yes";
  tabs.onmessage = () => location.reload();
  stayWith(username).catch(leaveIfExpired);
  return username;
}

/** Leave as soon as the cookie is another owner's. This is also what notices a hung broker. */
async function stayWith(owner) {
  do await sleep(CHECK_MS);
  while ((await whoIsIn()).username === owner);
  location.reload();
}

function askForPassword() {
  const form = $("login-form");
  if (inBrowser.loggedIn) showProblem(form, "Your login has expired or was ended. Log in again.");
  delete inBrowser.loggedIn;
  $("login").hidden = false;
  form.elements.username.focus();
  return new Promise((resolve) => {
    onSubmit(form, async ({ username, password }) => {
      password.select();
      await post("/users/login", { username: username.value, password: password.value });
      resolve(await get("/users/me").catch(explainLostCookie));
      tabs.postMessage("in");
      $("login").remove();
    });
  });
}

function explainLostCookie(error) {
  if (error.status !== 401) throw error;
  throw new Error("The browser dropped the login. Allow cookies, and use the broker’s public URL.");
}

/** Go back to the form if this failure means that the login is over. Otherwise throw it. */
export function leaveIfExpired(error) {
  if (error.status !== 401) throw error;
  location.reload();
}

onSubmit($("logout"), async () => {
  await post("/users/logout").catch((error) => {
    throw new Error(`You are still logged in. ${error.message}`);
  });
  delete inBrowser.loggedIn;
  tabs.postMessage("out");
  location.replace("/");
});
