"""JupyterHub configuration that keeps open tabs logged in while Sublet restarts their server.

A browser's token for a server then lasts until it expires or its user logs out, and no longer ends when the server
stops. The server's own token is still revoked. See docs/admins/jupyterhub.md for the Hubs that need this.
"""


def _keep_logins() -> None:
    from jupyterhub import orm
    from jupyterhub.spawner import Spawner
    from jupyterhub.user import User

    get_env, stop = Spawner.get_env, User.stop

    def tell_sublet(spawner: Spawner) -> dict[str, str]:
        return {**get_env(spawner), "JUPYTERHUB_KEEPS_LOGINS": "1"}

    async def stop_and_revoke(user: User, server_name: str = "") -> None:
        own_token = user.spawners[server_name].api_token
        await stop(user, server_name)
        if own_token and (record := orm.APIToken.find(user.db, own_token)):
            user.db.delete(record)
            user.db.commit()

    # The Hub deletes neither the OAuth client nor any token of a server that will resume.
    Spawner.will_resume = True
    Spawner.get_env, User.stop = tell_sublet, stop_and_revoke


_keep_logins()
