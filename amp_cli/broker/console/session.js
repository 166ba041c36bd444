// Logging in and out. A login ends in a reload, which leaves nothing of the owner's in the page.

import { get, getPatiently, post } from "./api.js";
import { $, onSubmit, showProblem } from "./dom.js";
import { inBrowser } from "./storage.js";

/** Return the owner's name, after showing the form if nobody is logged in. */
export async function logIn() {
  const { username } = await getPatiently("/users/me").catch(askForPassword);
  inBrowser.loggedIn = "yes";
  return username;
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
  location.replace("/");
});
