"""The plugin's routes, asked as the page asks them."""

from werkzeug.test import Client

from tb_opgraph.plugin.app import App


class Routes:
    def __init__(self, logdir):
        self.client = Client(App(logdir))

    def once(self, route, **parameters):
        return self.client.get(f"/data/plugin/opgraph/{route}", query_string=parameters)

    def get(self, route, **parameters):
        while (response := self.once(route, **parameters)).status_code == 202:
            pass
        return response

    def json(self, route, **parameters):
        response = self.get(route, **parameters)
        assert response.status_code == 200, response.text
        return response.json
