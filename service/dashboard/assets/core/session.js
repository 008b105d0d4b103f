/** Who is signed in, and what they may do. The service checks it all again. */

import { get, request } from "./api.js";

export const session = { locked: false, owner: null, role: null };

export async function readSession() {
  Object.assign(session, await get("session"));
}

export async function signIn(token) {
  await request("session", { method: "POST", headers: { Authorization: `Bearer ${token}` } });
  await readSession();
}

export async function signOut() {
  await request("session", { method: "DELETE" });
  await readSession();
}

export function maySubmit() {
  return session.role === "user" || session.role === "admin";
}

/** Of a job, a sweep or a dataset. */
export function mayChange({ owner }) {
  return session.role === "admin" || (session.role === "user" && owner === session.owner);
}
